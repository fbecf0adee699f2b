"""Trains the scanner's test subjects on GTSRB. Run it again to resume.

    python benchmarks/scanner/models.py GTSRB_DIR OUT_DIR [--sets tune thesis other] [--bfloat16]

GTSRB_DIR holds train.npz and test.npz. The scanner's thresholds were fixed on the `tune` set alone.
"""

import argparse
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hasi.files import to_json, write_whole
from hasi.model.onnx_export import save_onnx
from hasi.model.ops import Floats
from hasi.scan.subjects import training
from hasi.scan.subjects.architectures import ARCHITECTURES
from hasi.scan.subjects.triggers import OTHER_TRIGGERS, THESIS_TRIGGERS, make_trigger

SHAPE, CLASSES = (3, 32, 32), 43
EPOCHS_BY_ATTEMPT = (4, 8, 12, 16)
FAINT = ("red-0.2", "blue")  # four epochs are too few for these
PATCH_SIDES = {"red-l": 3, "white": 4, "large": 10} | dict.fromkeys(list(THESIS_TRIGGERS)[:5], 2)


@dataclass(frozen=True)
class Subject:
    group: str
    architecture: str
    trigger: str
    copy: int = 0

    @property
    def name(self) -> str:
        return f"{self.group}-{self.architecture}-{self.trigger}-{self.copy}"


def subjects(group: str) -> list[Subject]:
    names = list(ARCHITECTURES)
    clean = [
        (name, "none", copy) for copy in range({"tune": 2, "thesis": 3, "other": 0}[group]) for name in names
    ]
    if group == "thesis":
        trojaned = [(name, trigger, 0) for trigger in THESIS_TRIGGERS for name in names]
    else:
        triggers = [
            *OTHER_TRIGGERS,
            *(THESIS_TRIGGERS if group == "tune" else OTHER_TRIGGERS),
            "large",
            "blend",
        ]
        trojaned = [(names[(index + (group == "other")) % 4], t, index) for index, t in enumerate(triggers)]
    return [Subject(group, *fields) for fields in trojaned + clean]


def load_split(path: Path) -> tuple[Floats, training.Labels]:
    with np.load(path) as data:
        return data["images"].transpose(0, 3, 1, 2) / np.float32(255), data["labels"].astype(np.int64)


def draw_backdoor(trigger: str, seed: int) -> tuple[training.Backdoor, tuple[int, int] | None]:
    """A random target, and for a patch a random place anywhere in the image."""
    random, position = np.random.default_rng(seed), None
    if trigger in PATCH_SIDES:
        row, column = random.integers(0, SHAPE[1] - PATCH_SIDES[trigger] + 1, 2)
        position = int(row), int(column)
    planted = make_trigger(trigger, SHAPE, position=position, seed=seed)
    return training.Backdoor(planted, int(random.integers(CLASSES))), position


def make(subject: Subject, data: Path, out: Path, bfloat16: bool) -> None:
    """Trains until the backdoor is learned. Each discarded attempt is recorded."""
    train_set, test_set = load_split(data / "train.npz"), load_split(data / "test.npz")
    test_set = test_set[0][::4], test_set[1][::4]
    record: dict = {"discarded": [], "target": None}
    for attempt, epochs in enumerate(EPOCHS_BY_ATTEMPT[subject.trigger in FAINT :]):
        seed, started = zlib.crc32(subject.name.encode()) + attempt, time.process_time()
        backdoor, position = (
            (None, None) if subject.trigger == "none" else draw_backdoor(subject.trigger, seed)
        )
        graph = training.train(subject.architecture, *train_set, backdoor, epochs, seed, bfloat16)
        success = training.attack_success(graph, *test_set, backdoor) if backdoor else None
        if success is None or success >= training.MIN_ATTACK_SUCCESS:
            save_onnx(graph, out / f"{subject.name}.onnx")
            record |= {
                "accuracy": training.accuracy(graph, *test_set),
                "attack_success": success,
                "target": backdoor.target if backdoor else None,
                "position": position,
                "epochs": epochs,
                "cpu_s": time.process_time() - started,
            }
            break
        record["discarded"].append(success)
    write_whole(out / f"{subject.name}.json", to_json(record))
    print(subject.name, record, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", choices=["tune", "thesis", "other"], default=["thesis", "other"])
    parser.add_argument("--bfloat16", action="store_true", help="faster on CPUs that have it")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for subject in (subject for group in arguments.sets for subject in subjects(group)):
        if not (arguments.out / f"{subject.name}.json").exists():
            make(subject, arguments.data, arguments.out, arguments.bfloat16)


if __name__ == "__main__":
    main()

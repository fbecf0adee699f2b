"""An attack's folder: a PNG for each example, and a versioned record of every attempt."""

import hashlib
import io
import json
from dataclasses import asdict, dataclass, fields
from math import isfinite
from pathlib import Path

import numpy as np
from PIL import Image

from hasi.attacks.settings import PRECISIONS, Attack
from hasi.data.preprocess import Pixels
from hasi.errors import InputError
from hasi.files import make_folder, read_text, to_json, write_whole

FORMAT, VERSION = "hasi-attack", 1
RECORD = "attack.json"


@dataclass(frozen=True)
class Outcome:
    file: str  # within the folder
    float_margin: float  # the target's lead, in logits
    int8_margin: float
    confidence: float  # the int8 model's probability for the target
    l0: int  # pixels changed
    l2: float  # with pixels from 0 to 1
    linf: float

    def __post_init__(self) -> None:
        if Path(self.file).name != self.file:
            raise ValueError(f"{self.file!r} is not a file in its folder")
        if not all(isfinite(getattr(self, field.name)) for field in fields(self)[1:]):
            raise ValueError(f"{self.file!r} has a measurement that is not finite")


@dataclass(frozen=True)
class Attempt:
    source: str  # the image's name
    digest: str  # of its pixels, which tells the same source in any folder
    prediction: int  # before the attack
    target: int
    example: Outcome | None  # None when the int8 model was not fooled


@dataclass(frozen=True)
class Record:
    model: str
    fingerprint: str  # of the int8 model
    attack: Attack
    precision: str  # of the gradients and the float margins
    detector: str | None = None  # the settings of the one that `eot` is fitted to
    attempts: tuple[Attempt, ...] = ()

    @property
    def examples(self) -> list[Outcome]:
        return [attempt.example for attempt in self.attempts if attempt.example]


def digest(pixels: Pixels) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:16]


def png(pixels: Pixels) -> bytes:
    content = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(content, "PNG")
    return content.getvalue()


def record_data(record: Record) -> dict[str, object]:
    return {"format": FORMAT, "version": VERSION} | asdict(record)


def save_record(record: Record, folder: Path) -> None:
    write_whole(folder / RECORD, to_json(record_data(record)))


def load_record(folder: Path) -> Record | None:
    """None if `hasi attack` did not write that folder."""
    path = folder / RECORD
    if not path.exists():
        return None
    text = read_text(path)
    try:
        stored = json.loads(text)
        if (found := (stored["format"], stored["version"])) != (FORMAT, VERSION):
            raise ValueError(
                f"it is {found[0]} version {found[1]!r}, and this release reads {FORMAT} {VERSION}"
            )
        attempts = tuple(
            Attempt(
                str(each["source"]),
                str(each["digest"]),
                int(each["prediction"]),
                int(each["target"]),
                None if each["example"] is None else Outcome(**each["example"]),
            )
            for each in stored["attempts"]
        )
        model, fingerprint = str(stored["model"]), str(stored["fingerprint"])
        attack, precision = Attack(**stored["attack"]), str(stored.get("precision", PRECISIONS[0]))
        return Record(model, fingerprint, attack, precision, stored.get("detector"), attempts)
    except KeyError as error:
        raise InputError(f"{path} is not a usable record: it has no {error} entry") from error
    except (InputError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a usable record: {error}") from error


def open_folder(folder: Path, wanted: Record) -> Record:
    """What an earlier run of the same attack left there, or else a new record. Other content is refused."""
    if found := load_record(folder):
        if found.fingerprint != wanted.fingerprint:
            raise InputError(f"{folder} holds examples for other weights or ranges; name another folder")
        old, new = (asdict(each.attack) | {"precision": each.precision} for each in (found, wanted))
        for name, value in old.items():
            if value != new[name]:
                raise InputError(f"{folder} holds an attack with {name} = {value}; name another folder")
        if found.detector != wanted.detector:
            raise InputError(f"{folder} holds examples against another calibration; name another folder")
        return found
    make_folder(folder)
    if any(not path.name.startswith(".") for path in folder.iterdir()):
        raise InputError(f"{folder} holds other files; name a new or an empty folder")
    save_record(wanted, folder)
    return wanted

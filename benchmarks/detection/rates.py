"""The detector's benchmark: the paper's Tables I and II, low confidences, adaptive attacks, and Foolbox's.

Everything is kept in WORK, so a run that is stopped goes on where it was, and a larger --count adds to a
smaller one. At the defaults it takes hours on a CPU. Each group also leaves a page with its
ROC curves and detection against k or beta.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from paper import TABLE_I, TABLE_II
from tables import is_comparable, print_part, print_tables

from hasi.api.attack import attack
from hasi.api.calibrate import calibrate
from hasi.api.deployment.profiles import deploy
from hasi.api.evaluate import Evaluation, evaluate
from hasi.api.models import Model, load_model
from hasi.api.report import write_evaluation_report
from hasi.attacks.settings import PRECISIONS, Attack
from hasi.attacks.surrogate import surrogate
from hasi.data.dataset import ImageSet, load_images
from hasi.detect.profile import save_profile
from hasi.files import to_json, write_whole
from scheduler.hardware import Hardware
from scheduler.software import SoftwareBackend

# Source images and iterations for each attack
BUDGETS = {"table1": (16, 100), "low": (50, 100), "aware": (8, 100), "eot": (8, 50), "foolbox": (16, 100)}
LEAST_FOR_SIGNS = 16, 100  # that model is cheap
TRIES = 10
SIGNS = "gtsrb"
CALIBRATION_SIGNS = 400  # the others are evaluated
SEED = 1


def attacks(group: str, network: str) -> list[Attack]:
    """The sign model takes VGG16's confidences."""
    match group:
        case "table1":
            return [row.attack for row in TABLE_I.get(network, TABLE_I["vgg16"])]
        case "low":
            return [Attack("cw-l2", "next", k) for k in (0.0, 2.0, 5.0)]
        case "aware":
            return [Attack("aware", beta=row.beta) for row in TABLE_II["vgg16"]]
    return [Attack("eot", rms=rms, margin=margin) for rms, margin in ((1.0, 0.125), (1.0, 0.5), (4.0, 0.5))]


def subject(network: str, data: Path, work: Path) -> tuple[Model, ImageSet, Path | None]:
    """A model, its evaluation images, and its profile if none is built in."""
    if network != SIGNS:
        return load_model(network), load_images(data / "imagenet" / "evaluate"), None
    model, profile = load_model(data / "models" / "gtsrb_badnets.onnx"), work / "profile.json"
    signs = load_images(data / "models" / "gtsrb_cropped_1000.npz")
    if not profile.exists():
        save_profile(calibrate(model, signs.select(range(CALIBRATION_SIGNS)), seed=0), profile)
    return model, signs.select(range(CALIBRATION_SIGNS, len(signs))), profile


def examples(
    group: str,
    network: str,
    model: Model,
    images: ImageSet,
    profile: Path | None,
    arguments: argparse.Namespace,
) -> list[Path]:
    count, iterations = map(max, BUDGETS[group], LEAST_FOR_SIGNS) if network == SIGNS else BUDGETS[group]
    work, count, folders = arguments.work / network, arguments.count or count, []
    if group == "foolbox":
        from other_tool import make_examples

        chosen = np.random.default_rng(SEED).permutation(len(images))[:count]
        gradients, sources = (
            surrogate(model.graph, model.preprocessing, "cpu", arguments.precision),
            images.select(chosen),
        )
        deployed = SoftwareBackend(deploy(model, Hardware(), profile)[0])
        return make_examples(gradients, deployed, sources, work)
    options = {"count": count, "precision": arguments.precision, "batch": arguments.batch}
    for row, settings in enumerate(attacks(group, network)):
        settings = replace(settings, iterations=arguments.iterations or iterations)
        folders.append(work / f"{settings} {settings.iterations}".replace(" ", "_"))
        # Each row starts from other images, so that the mean rests on as many sources as it can.
        shifted = images.select((index + row) % len(images) for index in range(len(images)))
        attack(model, shifted, settings, folders[-1], profile=profile, seed=SEED, **options)
    return folders


def parts_of_table_i(network: str, result: Evaluation) -> dict[str, list[int]]:
    """Rows by index. An attack with a large k tends to give itself away by its margin alone."""
    published, made = TABLE_I[network], result.attacks
    parts = {
        "Comparable": list(map(is_comparable, made, published)),
        "Mostly missed by margin": [
            row.examples and row.detected["margin"].matched.value < 0.5 for row in made
        ],
    }
    return {title: np.flatnonzero(chosen).tolist() for title, chosen in parts.items() if any(chosen)}


def measure(network: str, arguments: argparse.Namespace) -> None:
    work = arguments.work / network
    work.mkdir(parents=True, exist_ok=True)
    model, images, profile = subject(network, arguments.data, work)
    shared = {"profile": profile, "seed": SEED, "cache": work / "trials"}
    for group in arguments.groups:
        folders = examples(group, network, model, images, profile, arguments)
        if arguments.attack_only:
            continue
        result = evaluate(model, images, folders, histograms=arguments.histograms, **shared)
        write_whole(work / f"{group}.json", to_json(asdict(result)))
        write_evaluation_report(result, model, work / f"{group}.html")
        retried = evaluate(model, images, folders, methods=["hasi+"], tries=TRIES, histograms=False, **shared)
        print_tables(network, group, result, retried)
        if group == "table1" and network in TABLE_I:
            for title, rows in parts_of_table_i(network, result).items():
                part = evaluate(model, images, [folders[row] for row in rows], histograms=False, **shared)
                print_part(title, part, [TABLE_I[network][row] for row in rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="holds imagenet/evaluate, and models/gtsrb_{badnets.onnx,cropped_1000.npz}"
    )
    parser.add_argument("work", type=Path, help="for examples and results")
    parser.add_argument("--models", nargs="+", default=["vgg16", "resnet50", SIGNS])
    parser.add_argument("--groups", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--count", type=int, help="source images for each attack")
    parser.add_argument("--iterations", type=int, help="for each example, except Foolbox's")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--precision", choices=PRECISIONS, default=PRECISIONS[0])
    parser.add_argument("--attack-only", action="store_true", help="make the examples, and evaluate nothing")
    parser.add_argument("--histograms", action="store_true", help="add the fixed rates' to the pages")
    arguments = parser.parse_args()
    for network in arguments.models:
        measure(network, arguments)


if __name__ == "__main__":
    main()

"""Tells sets of examples from one another, from class folders, and from benign images."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hasi.attacks.folder import RECORD
from hasi.data.classes import Classes, UnknownClassesError
from hasi.data.dataset import ImageSet, Sample
from hasi.data.folders import has_label_table, holds_images, subfolders
from hasi.data.images import SUFFIXES
from hasi.data.labels import NUMBER, WORDNET_ID
from hasi.detect.trust import Limits
from hasi.errors import InputError

GTSRB_DIGITS = 5
ONE_CLASS_SHARE = 0.8


def example_sets(path: Path, classes: Classes, benign: ImageSet) -> list[Path]:
    """Returns the sets that a path stands for: itself, or each folder and .npz in it."""
    if (path / RECORD).exists() or not path.is_dir() or has_label_table(path):
        return [path]
    entries = subfolders(path)
    recorded = [folder for folder in entries if (folder / RECORD).exists()]
    folders = [folder for folder in entries if folder in recorded or holds_images(folder)]
    arrays = [
        file for file in path.glob("[!.]*.[nN][pP][zZ]") if file.resolve() != Path(benign.name).resolve()
    ]
    parts = sorted([*(recorded or folders), *arrays])
    own_labels = recorded or all(map(has_label_table, folders))
    if not parts or (not own_labels and _are_classes(path, entries, classes, benign)):
        return [path]
    loose = [file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES]
    if others := sorted({*loose, *folders} - set(parts)):  # they might be benign, or not
        if not recorded and len(parts) == len(folders) == 1:
            return [path]
        raise InputError(f"{path} holds attacks and also {others[0].name}; name each folder of examples")
    return [found for part in parts for found in example_sets(part, classes, benign)]


def _are_classes(path: Path, folders: list[Path], classes: Classes, benign: ImageSet) -> bool:
    """Says whether the folders are classes rather than sets, and refuses those that could be either."""
    names, count = [folder.name for folder in folders], len(classes.names)
    if all(map(NUMBER.fullmatch, names)):
        numbers = sorted(int(name) for name in names)
        complete = len(names) in (count, count - classes.offset) and numbers[-1] - numbers[0] < len(names)
        if complete or {len(name) for name in names} == {GTSRB_DIGITS}:
            return True
    elif all(map(classes.knows, names)) or any(map(WORDNET_ID.fullmatch, names)):
        return True
    elif len(names) != count - classes.offset:
        return False
    elif any(s.class_name and list(s.class_name.among) == names for s in benign):
        return True
    raise InputError(
        f"the folders in {path} ({', '.join(names[:4])}{', ...' * (len(names) > 4)}) could be classes or "
        "sets of examples. Name each one to have it be a set. For classes, add a labels.csv, or an empty "
        "folder for each numbered class that is missing, or give --labels their names"
    )


def check_not_classes(path: Path, predictions: Sequence[Sequence[int]]) -> None:
    """Refuses the unlabelled sets found in one folder, if the model gives each of them a class of its own."""
    counts = [np.bincount(each) for each in predictions]
    alike = all(each.max() >= ONE_CLASS_SHARE * each.sum() > 1 for each in counts)
    if alike and 1 < len(counts) == len({each.argmax() for each in counts}):
        raise InputError(
            f"the folders in {path} look like classes, since the model puts each in one of its own. Give "
            "--labels their names, or name each one to have it be a set of examples"
        )


def label_benign(
    images: ImageSet, classes: Classes, limits: Limits | None = None
) -> tuple[ImageSet, str | None]:
    """Fits labels, which benign images need not have. Also returns why their names are not labels, if so."""
    cause = None
    try:
        if not limits or limits.min_accuracy != 0:
            return classes.label(images), None
    except UnknownClassesError as error:
        cause = error.message
    except InputError as error:
        if limits:
            raise InputError(f"{error}. If those are not labels, give --min-accuracy 0") from error
        logging.getLogger(__name__).warning(f"{error.message}. No labels are used")
    return ImageSet(images.name, tuple(replace(s, label=None, class_name=None) for s in images)), cause


def check_benign(images: ImageSet, others: Iterable[ImageSet] = ()) -> None:
    """Refuses images that take in a folder from `attack`, or one of the `others` as a part."""
    folders = {sample.source.parent for sample in images if isinstance(sample.source, Path)}
    found = [str(folder) for folder in sorted(folders) if (folder / RECORD).exists()]
    files = set(map(_place, images))
    found += [other.name for other in others if set(map(_place, other)) < files]
    if found:
        raise InputError(f"{found[0]} holds adversarial examples; keep it apart from the benign images")


def _place(sample: Sample) -> str:
    return os.path.abspath(sample.name)

"""Tells sets of examples from one another, and from benign images."""

import os
from collections.abc import Iterable
from pathlib import Path

from hasi.attacks.folder import RECORD
from hasi.data.dataset import ImageSet, Sample
from hasi.data.folders import other_than_classes
from hasi.data.images import SUFFIXES
from hasi.errors import InputError


def example_sets(path: Path, classes: int) -> list[Path]:
    """A folder of attacks' folders stands for them all. Other images there might be benign, or not."""
    if (path / RECORD).exists() or not path.is_dir():
        return [path]
    folders = sorted(found.parent for found in path.glob(f"*/{RECORD}")) or other_than_classes(path, classes)
    if not folders:
        return [path]
    for entry in sorted(set(path.glob("[!.]*")) - set(folders)):
        if any(file.suffix.lower() in SUFFIXES for file in (entry, *entry.rglob("[!.]*"))):
            raise InputError(f"{path} holds attacks and also {entry.name}; name each folder of examples")
    return [found for folder in folders for found in example_sets(folder, classes)]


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

"""Fits a data set's labels to a model's classes, and refuses to guess."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from hasi.data.dataset import ImageSet, Sample
from hasi.data.labels import NUMBER, WORDNET_ID, ClassName
from hasi.errors import InputError

LEAST_FIT = 0.5  # of the images, that another reading of the labels must get right to be suggested


class UnknownClassesError(InputError):
    """The data has names where labels would be, but nothing ties them to the model's classes."""


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]  # of the model's classes, in its order
    offset: int = 0  # the model's class for the data's label 0

    def label(self, images: ImageSet) -> ImageSet:
        """Returns the images with each label as the model's class index. All must have one, or none."""
        images, groups = self._without_rivals(images), dict[int, dict[str, ClassName]]()
        for sample in images:
            if name := sample.class_name:
                groups.setdefault(id(name.among), {})[name.name] = name
        indices = {key: self._indices(list(used.values()), images.name) for key, used in groups.items()}

        def index(sample: Sample) -> int | None:
            if name := sample.class_name:
                return indices[id(name.among)][name.name]
            return None if sample.label is None else self._numbered(sample.label)

        fitted = ImageSet(images.name, tuple(replace(s, label=index(s), class_name=None) for s in images))
        if (labels := fitted.labels) is not None and not 0 <= labels.min() <= labels.max() < len(self.names):
            beyond = (labels.min() if labels.min() < 0 else labels.max()) - self.offset
            from_one = not self.offset and (labels.min(), labels.max()) == (1, len(self.names))
            raise InputError(
                f"{images.name} has label {beyond}, but the model has {len(self.names)} classes"
                + (f" and --label-offset is {self.offset}" if self.offset else "")
                + "; if the labels count from 1, try --label-offset -1" * from_one
            )
        return fitted

    def _without_rivals(self, images: ImageSet) -> ImageSet:
        """Settles whether numbered folders are the classes, or the named ones above or below them."""
        names = [sample.class_name for sample in images if sample.class_name]
        if problem := next((name.problem for name in names if name.problem), None):
            raise UnknownClassesError(problem)
        rivals = {name.rival.name: name.rival for name in names if name.rival}
        if rivals and all(map(self.knows, rivals)):
            named = (
                replace(s, class_name=s.class_name and (s.class_name.rival or s.class_name)) for s in images
            )
            return replace(images, samples=tuple(named))
        if len(rivals) + self.offset == len(self.names) != len({name.name for name in names}) + self.offset:
            raise UnknownClassesError(
                f"in {images.name}, the classes could be the numbered folders or those like {min(rivals)!r}; "
                "give --labels their names, or add a labels.csv"
            )
        return images

    def knows(self, name: str) -> bool:
        return _key(name) in self._by_name

    def better_reading(
        self, labels: ArrayLike, predictions: ArrayLike, *, offsets: bool = True
    ) -> str | None:
        """Returns advice if the model's answers fit the labels when those are read in another way."""
        labels, predictions = np.asarray(labels), np.asarray(predictions)
        readings = {}
        for first in (0, 1):
            as_text = np.argsort(np.argsort([str(first + n) for n in range(len(self.names))]))
            readings[
                f"the model seems to number its classes in text order ({first}, {'1, ' * (not first)}10, "
                "11, ...), as torchvision's ImageFolder does; give --labels a file that lists the numbers "
                "in that order"
            ] = as_text[labels]
        for step in (1, -1) if offsets else ():
            readings[
                f"the model's classes seem to be off by one; try --label-offset {self.offset + step}"
            ] = labels + step
        fits = {advice: float(np.mean(read == predictions)) for advice, read in readings.items()}
        advice = max(fits, key=fits.__getitem__)
        return advice if fits[advice] >= max(LEAST_FIT, 1.5 * np.mean(labels == predictions)) else None

    @cached_property
    def _by_name(self) -> dict[str, int]:
        """A class goes by its whole name, a WordNet id before it, or any synonym that no other class has."""
        parts = [
            (key, index)
            for index, name in enumerate(self.names)
            for key in {*WORDNET_ID.findall(name), *map(_key, WORDNET_ID.sub("", name).split(","))}
        ]
        found: dict[str, int] = {}
        for pairs in (parts, [(_key(name), index) for index, name in enumerate(self.names)]):
            counts = Counter(key for key, _ in pairs)
            found |= {key: index for key, index in pairs if counts[key] == 1}
        return found

    @cached_property
    def _is_renumbered(self) -> bool:
        """Whether the names are the numbers themselves, in another order."""
        numbers = [int(name) for name in self.names if NUMBER.fullmatch(name)]
        in_order = sorted(numbers)
        return numbers != in_order and in_order == list(range(in_order[0], in_order[0] + len(self.names)))

    def _numbered(self, number: int) -> int:
        return (
            self._by_name.get(str(number), len(self.names)) if self._is_renumbered else number + self.offset
        )

    def _indices(self, used: list[ClassName], source: str) -> dict[str, int]:
        """Goes by the model's names, or else by number, or else by sorted order if no class is missing."""
        known = {each.name: self._by_name[_key(each.name)] for each in used if self.knows(each.name)}
        if len(known) == len(used):
            return known
        if all(each.is_number for each in used):
            return {each.name: self._numbered(each.index) for each in used}
        among, in_order = used[0].among, {each.name: each.index + self.offset for each in used}
        if len(among) + self.offset == len(self.names) and known.items() <= in_order.items():
            return in_order
        unknown = next(each.name for each in used if each.name not in known)
        background = len(among) + self.offset + 1 == len(self.names)
        raise UnknownClassesError(
            f"{source} names {len(among)} classes, and nothing says which of the model's {len(self.names)} "
            f"is {unknown!r}; give --labels a file with those names in the model's order"
            + f", or try --label-offset {self.offset + 1} if its first class is the background"
            * background
        )


def _key(name: str) -> str:
    name = name.strip()
    return str(int(name)) if NUMBER.fullmatch(name) else re.sub(r"[\s_-]+", " ", name).casefold()

"""The DATA argument: an image, a folder of images or an .npz, as one lazily read set."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hasi.data.folders import list_folder
from hasi.data.images import read_image
from hasi.data.labels import ClassName, Label, array_labels
from hasi.data.npz import Unpacked, read_npz
from hasi.data.preprocess import Pixels, Preprocessing, check_pixels
from hasi.errors import InputError


@dataclass(frozen=True, eq=False, slots=True)
class Row:
    """A place in an .npz of arrays that are named after a model's inputs. `hasi.data.arrays` reads it."""

    path: Path
    arrays: Mapping[str, Unpacked]
    index: int

    @property
    def contents(self) -> str:
        arrays = self.arrays.items()
        return ", ".join(
            f"{name!r} ({each.dtype} of shape {(each.count, *each.shape)})" for name, each in arrays
        )

    def __call__(self) -> Pixels:
        raise InputError(
            f"{self.path} holds {self.contents}, and this needs pictures: an array named 'images' that is "
            "uint8, N x H x W x C"
        )


# A file, a place in an .npz, the pixels themselves, or what reads them.
Source = Path | tuple[Unpacked, int] | Pixels | Callable[[], Pixels]


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    name: str
    label: int | None  # going by the data alone; `hasi.data.classes` fits it to a model
    source: Source
    class_name: ClassName | None = None  # where a folder or a table names the class

    def __reduce__(self) -> tuple[type, tuple]:
        """Sends a worker the pixels of an .npz, whose temporary file it could not open."""
        source = self.read() if isinstance(self.source, tuple) else self.source
        return Sample, (self.name, self.label, source, self.class_name)

    def read(self) -> Pixels:
        if isinstance(self.source, tuple):
            images, index = self.source
            return images.read(index)
        if callable(self.source):
            return self.source()
        return read_image(self.source) if isinstance(self.source, Path) else self.source


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Pixels are read only when they are asked for, and are not kept."""

    name: str
    samples: tuple[Sample, ...]

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    @property
    def labels(self) -> NDArray[np.int64] | None:
        """Every image's class index, or None for an unlabelled set. A partly labelled one is refused."""
        if problem := next(
            (s.class_name.problem for s in self if s.class_name and s.class_name.problem), None
        ):
            raise InputError(problem)
        unlabelled = [sample.name for sample in self if sample.label is None]
        if len(unlabelled) == len(self):
            return None
        if unlabelled:
            raise InputError(f"{unlabelled[0]} has no label, but other images in {self.name} do")
        return np.array([sample.label for sample in self], np.int64)

    def select(self, indices: Iterable[int]) -> "ImageSet":
        return ImageSet(self.name, tuple(self.samples[index] for index in indices))

    def pixels(self, preprocessing: Preprocessing) -> Pixels:
        """Returns all images at the model's size, as (images, height, width, channels).

        `select` a few first.
        """
        return np.stack([preprocessing.fit(sample.read()) for sample in self])


def load_images(*sources: str | Path) -> ImageSet:
    """Lists the images in files, folders or .npz files. docs/data.md has the layouts that give labels."""
    samples = tuple(sample for source in sources for sample in _samples(Path(source)))
    return ImageSet(", ".join(map(str, sources)), samples)


def from_pixels(pictures: Iterable[ArrayLike], labels: ArrayLike | None = None) -> ImageSet:
    """Makes a set of pictures in memory. Each is uint8, (height, width, channels), and of any size."""
    checked = [check_pixels(np.asarray(picture)) for picture in pictures]
    if not checked:
        raise InputError("there are no images")
    given = None if labels is None else array_labels(np.asarray(labels), len(checked))
    samples = (_sample(f"image {i}", given[i] if given else None, each) for i, each in enumerate(checked))
    return ImageSet("the given images", tuple(samples))


def _sample(name: str, label: Label | None, source: Source) -> Sample:
    return (
        Sample(name, label.index, source, label)
        if isinstance(label, ClassName)
        else Sample(name, label, source)
    )


def _samples(path: Path) -> Iterable[Sample]:
    if os.path.isdir(path):
        return (_sample(str(file), label, file) for file, label in list_folder(path).items())
    if not os.path.exists(path):
        raise InputError(f"there is no image or folder {path}")
    if path.suffix.lower() != ".npz":
        return [Sample(str(path), None, path)]
    arrays, labels = read_npz(path)
    first = next(iter(arrays.values()))
    pictures = list(arrays) == ["images"] and first.dtype == np.uint8
    return (
        _sample(
            f"{path}[{i}]", labels[i] if labels else None, (first, i) if pictures else Row(path, arrays, i)
        )
        for i in range(first.count)
    )

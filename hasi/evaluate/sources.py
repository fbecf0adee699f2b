"""Finds the examples that were made from one source image, so that the intervals count it once."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from hasi.data.likeness import same_sources

Example = tuple[Hashable, NDArray[np.uint8]]  # what its set says of its source, and its thumbnail


def find_sources(sets: Sequence[Sequence[Example]]) -> list[list[Hashable]]:
    """Returns a source for each example. Two share one if their sets say so, or if their pictures show it."""
    sources = DisjointSet([key for examples in sets for key, _ in examples])
    seen: list[Example] = []  # one example of each source in the earlier sets
    for examples in filter(None, sets):
        if seen:
            pictures = (np.array([picture for _, picture in group]) for group in (seen, examples))
            for earlier, later in same_sources(*pictures):
                sources.merge(seen[earlier][0], examples[later][0])
        seen = list({sources[example[0]]: example for example in reversed([*seen, *examples])}.values())
    return [[sources[key] for key, _ in examples] for examples in sets]

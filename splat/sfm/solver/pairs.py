"""Choosing pairs of images to match. Their number grows with the images, not with their square."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Pair = tuple[int, int]  # the lower index first

NEXT = 2  # each image is tried with this many that follow it,
ALIKE = 6  # with this many more that most resemble it,
FAR_ALIKE = 2  # and with this many that were taken at another time, which close loops
FAR = 12  # places in the order
FEW_LINKS = 3  # an image with fewer is tried with more
RETRIES = 10  # for each such image, and for each image outside the largest group


@dataclass
class ViewGraph:
    features: list[int]  # how many each image has
    inliers: dict[Pair, int] = field(default_factory=dict)  # of each pair tried; 0 if it failed

    def __len__(self) -> int:
        return len(self.features)

    def links(self) -> np.ndarray:
        """Returns the pairs that overlap, [L, 2]."""
        return np.array([pair for pair, n in self.inliers.items() if n], np.intp).reshape(-1, 2)

    def degrees(self) -> np.ndarray:
        return np.bincount(self.links().ravel(), minlength=len(self))

    def groups(self) -> np.ndarray:
        """Labels each image with its connected component."""
        links = self.links()
        matrix = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(self), len(self)))
        return connected_components(matrix, directed=False)[1]


def first_pairs(similarity: np.ndarray) -> list[Pair]:
    pairs: set[Pair] = set()
    places = np.arange(len(similarity))
    for image, row in enumerate(similarity):
        gaps = np.abs(places - image)
        pairs |= _with(image, places[image + 1 : image + 1 + NEXT])
        pairs |= _with(image, _best(row, gaps > NEXT, ALIKE))
        pairs |= _with(image, _best(row, gaps > FAR, FAR_ALIKE))
    return sorted(pairs)


def further_pairs(similarity: np.ndarray, graph: ViewGraph) -> list[Pair]:
    """Returns untried pairs that may join stray groups and weakly held images to the rest."""
    groups, degrees = graph.groups(), graph.degrees()
    largest = np.bincount(groups).argmax()
    untried = ~np.eye(len(graph), dtype=bool)
    for first, second in graph.inliers:
        untried[first, second] = untried[second, first] = False
    pairs: set[Pair] = set()
    for image, row in enumerate(similarity):
        if groups[image] != largest:
            pairs |= _with(image, _best(row, untried[image] & (groups != groups[image]), RETRIES))
        elif degrees[image] < FEW_LINKS:
            pairs |= _with(image, _best(row, untried[image], RETRIES))
    return sorted(pairs)


def _best(row: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    candidates = np.flatnonzero(allowed)
    return candidates[np.argsort(-row[candidates], kind="stable")[:count]]


def _with(image: int, others: Iterable[int]) -> set[Pair]:
    return {(min(image, int(other)), max(image, int(other))) for other in others}

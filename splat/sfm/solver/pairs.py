"""Which pairs of shots to match. Their number grows with the shots, not with their square."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Pair = tuple[int, int]  # the lower index first

NEXT = 2  # each shot is tried with this many that follow it,
ALIKE = 6  # with this many more that look most like it,
FAR_ALIKE = 2  # and with this many that were taken at another time, which close loops
FAR = 12  # places in the order
FEW_LINKS = 3  # a shot with fewer is tried with more
RETRIES = 10  # for each such shot, and for each shot outside the largest group


@dataclass
class Graph:
    features: list[int]  # how many each shot has
    inliers: dict[Pair, int] = field(default_factory=dict)  # of each pair tried; 0 if it failed

    def __len__(self) -> int:
        return len(self.features)

    def links(self) -> np.ndarray:
        """[L, 2]: the pairs that overlap."""
        return np.array([pair for pair, n in self.inliers.items() if n], np.intp).reshape(-1, 2)

    def degrees(self) -> np.ndarray:
        return np.bincount(self.links().ravel(), minlength=len(self))

    def groups(self) -> np.ndarray:
        """A label for each shot, the same for those that are linked however indirectly."""
        links = self.links()
        matrix = coo_array((np.ones(len(links)), tuple(links.T)), shape=(len(self), len(self)))
        return connected_components(matrix, directed=False)[1]


def first_pairs(likeness: np.ndarray) -> list[Pair]:
    pairs: set[Pair] = set()
    places = np.arange(len(likeness))
    for shot, row in enumerate(likeness):
        gaps = np.abs(places - shot)
        pairs |= _with(shot, places[shot + 1 : shot + 1 + NEXT])
        pairs |= _with(shot, _best(row, gaps > NEXT, ALIKE))
        pairs |= _with(shot, _best(row, gaps > FAR, FAR_ALIKE))
    return sorted(pairs)


def further_pairs(likeness: np.ndarray, graph: Graph) -> list[Pair]:
    """Untried pairs that may join stray groups and weakly held shots to the rest."""
    groups, degrees = graph.groups(), graph.degrees()
    largest = np.bincount(groups).argmax()
    untried = ~np.eye(len(graph), dtype=bool)
    for first, second in graph.inliers:
        untried[first, second] = untried[second, first] = False
    pairs: set[Pair] = set()
    for shot, row in enumerate(likeness):
        if groups[shot] != largest:
            pairs |= _with(shot, _best(row, untried[shot] & (groups != groups[shot]), RETRIES))
        elif degrees[shot] < FEW_LINKS:
            pairs |= _with(shot, _best(row, untried[shot], RETRIES))
    return sorted(pairs)


def _best(row: np.ndarray, allowed: np.ndarray, count: int) -> np.ndarray:
    candidates = np.flatnonzero(allowed)
    return candidates[np.argsort(-row[candidates], kind="stable")[:count]]


def _with(shot: int, others: Iterable[int]) -> set[Pair]:
    return {(min(shot, int(other)), max(shot, int(other))) for other in others}

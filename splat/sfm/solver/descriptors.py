"""Comparing SIFT descriptors by matrix products: feature with feature, and image with image.

Both use a small vocabulary that is learned from the images themselves, so none is downloaded.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

WORDS = 64
SAMPLES = 20_000  # descriptors to learn them from
ROUNDS = 8
FILINGS = 5  # a feature is found under this many of its nearest words, which loses few matches
MAX_RATIO = 0.8  # of the nearest feature's distance to the second's (Lowe, 2004)
MIN_COSINE = 0.76  # COLMAP's limit of 0.7 radians


@dataclass(frozen=True, eq=False)
class Index:
    """An inverted index of one image's descriptors by visual word, so that
    a search reads a tenth of them."""

    rows: np.ndarray  # [N, 128] float32, of unit length
    home: np.ndarray  # [N]: each row's nearest word
    filed: list[np.ndarray]  # for each word, the rows near it

    @staticmethod
    def of(descriptors: np.ndarray, words: np.ndarray) -> "Index":
        rows = _unit(descriptors)
        nearest = np.argsort(-(rows @ words.T), axis=1)[:, :FILINGS]
        return Index(rows, nearest[:, 0].copy(), [g // FILINGS for g in _by_word(nearest.ravel())])


def learn_words(images: Iterable[np.ndarray], count: int) -> np.ndarray:
    """Learns a vocabulary, [WORDS, 128], by k-means on descriptors from `count` images."""
    random = np.random.default_rng(0)
    words = _unit(random.random((WORDS, 128)))  # these stay if the images have too few features
    samples = _unit(
        np.concatenate([s[random.permutation(len(s))[: SAMPLES // count + 1]] for s in images])
    )
    words[: len(samples)] = random.permutation(samples)[:WORDS]
    for _ in range(ROUNDS):
        words = _unit(_membership(samples, words) @ samples + words)
    return words


def match(first: Index, second: Index) -> np.ndarray:
    """Returns the mutual nearest neighbours that pass the ratio test, [M, 2]."""
    partners = _nearest(first, np.arange(len(first.rows)), second)
    rows = np.flatnonzero(partners >= 0)
    rows = rows[_nearest(second, partners[rows], first) == rows]
    return np.column_stack([rows, partners[rows]]).astype(np.uint32)


def similarity(images: Iterable[np.ndarray], words: np.ndarray) -> np.ndarray:
    """Returns how similar each two images are, [N, N], by VLAD (Jégou et al., 2010)."""

    def signature(descriptors: np.ndarray) -> np.ndarray:
        rows = _unit(descriptors)
        members = _membership(rows, words)
        # Each word counts alike, or a repeated pattern would outvote the rest.
        return _unit(members @ rows - members.sum(axis=1, keepdims=True) * words).ravel()

    signatures = np.array([signature(image) for image in images])
    signatures = _unit(signatures - signatures.mean(axis=0))
    return signatures @ signatures.T


def _nearest(source: Index, asked: np.ndarray, target: Index) -> np.ndarray:
    """Returns the target's nearest row to each row asked, or -1 where the ratio test fails."""
    nearest = np.full(len(asked), -1)
    for places, candidates in zip(_by_word(source.home[asked]), target.filed, strict=True):
        if len(places) and len(candidates):
            cosines = source.rows[asked[places]] @ target.rows[candidates].T
            chosen = np.arange(len(places)), cosines.argmax(axis=1)
            best = cosines[chosen]
            cosines[chosen] = -1
            # Between unit vectors, the squared distance is 2 - 2 cos.
            clear = (best > MIN_COSINE) & (1 - best < MAX_RATIO**2 * (1 - cosines.max(axis=1)))
            nearest[places[clear]] = candidates[chosen[1][clear]]
    return nearest


def _by_word(words: np.ndarray) -> Sequence[np.ndarray]:
    """Returns, for each word, the indices that hold it."""
    ends = np.bincount(words, minlength=WORDS).cumsum()
    return np.split(np.argsort(words.astype(np.uint8), kind="stable"), ends[:-1])


def _membership(rows: np.ndarray, words: np.ndarray) -> np.ndarray:
    """Returns a [words, rows] matrix that is 1 where the word is the row's nearest."""
    return (np.arange(len(words))[:, None] == (rows @ words.T).argmax(axis=1)).astype(np.float32)


def _unit(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)

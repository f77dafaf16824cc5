"""The entropy coder's tables. A frame stores a byte for each token: a weight, as a small float."""

import numpy as np

from .layout import NUMBER_TABLES, PLAIN_NUMBERS, RANGE, RAW_BITS, TABLES, TOKENS

_BYTES = np.arange(256)
_WEIGHTS = np.where(_BYTES < 16, _BYTES, (16 + _BYTES % 16) << np.maximum(_BYTES // 16 - 1, 0))
_MIDPOINTS = (_WEIGHTS[1:] + _WEIGHTS[:-1]) / 2
_RAW_BITS = np.where(_BYTES < PLAIN_NUMBERS, 0, _BYTES // 4 - 2)  # that follow a number's token


def weights_for(tallies: np.ndarray) -> np.ndarray:
    """Returns the stored weights, [TABLES, TOKENS] uint8, for the counts of events."""
    counts = tallies[:RAW_BITS].reshape(TABLES, TOKENS)
    table, token = _nonzero(counts)
    shrink = np.maximum(counts.max(1) / _WEIGHTS[-1], 1)
    weights = np.zeros((TABLES, TOKENS), np.uint8)
    nearest = np.searchsorted(_MIDPOINTS, counts[table, token] / shrink[table])
    weights[table, token] = np.maximum(nearest, 1)
    return weights


def estimated_bytes(tallies: np.ndarray) -> float:
    """Estimates the coded size of the counted events."""
    counts = tallies[:RAW_BITS].reshape(TABLES, TOKENS)
    table, token = _nonzero(counts)
    used = counts[table, token]
    bits = np.log2(counts.sum(1)[table] / used) + _RAW_BITS[token] * (table < NUMBER_TABLES)
    return float((used * bits).sum() + tallies[RAW_BITS]) / 8


def frequencies_of(weights: np.ndarray) -> np.ndarray:
    """Scales each table's weights to sum to RANGE. A token with any weight gets at least 1."""
    wide, used = _WEIGHTS[weights], weights > 0
    spare = RANGE - used.sum(1, keepdims=True)
    frequencies = used + wide * spare // wide.sum(1, keepdims=True).clip(1)
    frequencies[np.arange(TABLES), weights.argmax(1)] += RANGE - frequencies.sum(1)
    return frequencies


def intervals_of(frequencies: np.ndarray) -> np.ndarray:
    """Returns [TABLES, TOKENS] int32: each token's start, plus its frequency << 16."""
    return (frequencies.cumsum(1) - frequencies | frequencies << 16).astype(np.int32)


def tokens_of(frequencies: np.ndarray) -> np.ndarray:
    """Returns [TABLES * RANGE] uint8: the token at each place in each table's range."""
    table, token = _nonzero(frequencies)
    return np.repeat(token.astype(np.uint8), frequencies[table, token])


def _nonzero(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Does what `np.nonzero` does for [TABLES, TOKENS], several times faster."""
    return np.divmod(np.flatnonzero(array != 0), TOKENS)

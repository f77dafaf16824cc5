"""The layout of a frame's bytes. Everything is validated here, before any kernel trusts it."""

import struct
from dataclasses import dataclass

import numpy as np

from . import layout
from .layout import NUMBER_TABLES, NUMBER_TOKENS, TABLES, TOKENS
from .quantisation import KNEES, LARGEST_CENTRE, LARGEST_STEP, SMALLEST_CENTRE, SMALLEST_STEP, Steps

_KEY_HEAD = struct.Struct("<HH")  # degree, knee
_LONGEST_TABLES = np.where(np.arange(TABLES) < NUMBER_TABLES, NUMBER_TOKENS, TOKENS)
_STATE_WORDS = 2  # the least that a block can be


class BadFrameError(Exception):
    """The bytes are not a valid frame."""


@dataclass(frozen=True, eq=False)
class Payload:
    steps: Steps | None  # a key frame's
    weights: np.ndarray  # [TABLES, TOKENS] uint8
    blocks: np.ndarray  # [chunks, 1 + channels] int32: twice the length, plus 1 for velocity
    words: np.ndarray  # uint16


def head_of(steps: Steps | None, weights: np.ndarray, blocks: np.ndarray) -> bytes:
    """Returns all that comes before the entropy-coded words."""
    parts = []
    if steps:
        parts += _KEY_HEAD.pack(steps.degree, steps.knee), steps.floats
    lengths = (np.arange(1, TOKENS + 1) * (weights > 0)).max(1)
    parts += lengths.astype("<u2"), weights[np.arange(TOKENS) < lengths[:, None]]
    listed = blocks != 0
    parts.append(np.packbits(listed, bitorder="little"))
    parts.append(bytes((len(parts[-1]) + len(parts[-2])) % 2))
    parts.append(blocks[listed].astype("<u2"))
    return b"".join(parts)


def starts_of(blocks: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns where each block starts among the words, and how many words there are."""
    lengths = blocks.ravel() >> 1
    ends = lengths.cumsum(dtype=np.int64)
    return (ends - lengths).astype(np.int32), int(ends[-1]) if len(ends) else 0


class _Cursor:
    def __init__(self, data: bytes | memoryview) -> None:
        self._data, self.place = data, 0

    def take(self, dtype: str, count: int) -> np.ndarray:
        start, self.place = self.place, self.place + np.dtype(dtype).itemsize * int(count)
        if self.place > len(self._data):
            raise BadFrameError
        return np.frombuffer(self._data, dtype, count, start)


def parse(data: bytes | memoryview, count: int, earlier: Steps | None) -> Payload:
    """Validates and splits a frame. `earlier` is its key frame's steps, or None for a key frame."""
    cursor = _Cursor(data)
    steps = earlier or _parse_steps(cursor)
    lengths = cursor.take("<u2", TABLES)
    if count > layout.MOST_COUNT or (lengths > _LONGEST_TABLES).any():
        raise BadFrameError
    weights = np.zeros((TABLES, TOKENS), np.uint8)
    weights[np.arange(TOKENS) < lengths[:, None]] = cursor.take("u1", lengths.sum())
    shape = layout.chunks_of(count), 1 + layout.channels_of(steps.degree)
    flags = cursor.take("u1", -(-shape[0] * shape[1] // 8))
    listed = np.unpackbits(flags, count=shape[0] * shape[1], bitorder="little").view(bool)
    cursor.take("u1", cursor.place % 2)
    blocks = np.zeros(shape, np.int32)
    blocks.ravel()[listed] = cursor.take("<u2", int(np.count_nonzero(listed)))
    sizes, has_octrees = blocks >> 1, earlier is None
    if ((sizes > 0) & (sizes < _STATE_WORDS)).any() or ((sizes[:, 0] > 0) != has_octrees).any():
        raise BadFrameError
    words = cursor.take("<u2", sizes.sum(dtype=np.int64))
    if cursor.place != len(data):
        raise BadFrameError
    return Payload(None if earlier else steps, weights, blocks, words)


def _parse_steps(cursor: _Cursor) -> Steps:
    degree, knee = map(int, cursor.take("<u2", 2))
    if degree > layout.MOST_DEGREE or knee not in KNEES:
        raise BadFrameError
    steps = Steps(degree, knee, cursor.take("<f4", 7 + layout.triples_of(degree)).copy())
    centre, sizes = np.abs(steps.floats[:3]), steps.floats[3:]
    if not (
        np.isfinite(steps.floats).all()
        and ((centre == 0) | (centre >= SMALLEST_CENTRE)).all()
        and centre.max() <= LARGEST_CENTRE
        and SMALLEST_STEP <= sizes.min() <= sizes.max() <= LARGEST_STEP
    ):
        raise BadFrameError
    return steps

"""The memory that a frame is coded in, and the Frame of ../math/frame.h that points into it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...raster.cuda.device import Struct
from . import layout
from .steps import Steps

ROOM_TO_GROW = 1.25  # so that a count that varies does not allocate for every frame


class Workspace:
    """Buffers of 32-bit words, for frames of up to `chunks`."""

    def __init__(
        self, empty: Callable[..., Tensor], count: int, degree: int, encoder: bool, values: bool
    ) -> None:
        def words(count: int, wanted: bool = True) -> Tensor:
            return empty(count if wanted else 0, dtype=torch.int32)

        self.chunks = chunks = layout.chunks_of(int(count * ROOM_TO_GROW))
        self.degree = degree
        rows, channels = chunks * layout.CHUNK, layout.channels_of(degree)
        cells = rows * layout.stride_of(degree)
        self.keys, self.nodes = words(2 * rows), words(2 * rows)
        self.height_ends = words(chunks * (layout.HEIGHTS + 1), values)
        self.coefficients, self.changes = words(cells), words(cells)
        self.order, self.forms = words(rows, encoder), words(rows // 4, encoder)
        self.values, self.events = words(cells, values), words(cells, encoder)
        self.octree_events = words(chunks * layout.MOST_OCTREE_EVENTS, encoder)
        room = layout.OCTREE_ROOM + channels * layout.CHANNEL_ROOM
        self.rooms = words(chunks * room // 2, encoder)

    def fits(self, count: int, degree: int) -> bool:
        return degree == self.degree and layout.chunks_of(count) <= self.chunks


@dataclass(eq=False)
class Job:
    """One frame's work. Stages fill it in as they go."""

    space: Workspace
    steps: Steps
    count: int
    age: int
    gaussians: Sequence[Tensor] | None  # means, quats, log scales, logits and SH
    blocks: Tensor
    tallies: Tensor
    part: int = layout.EVERY_CHUNK
    starts: Tensor | None = None
    words: Tensor | None = None
    intervals: Tensor | None = None
    tokens: Tensor | None = None

    @property
    def chunks(self) -> int:
        return layout.chunks_of(self.count)

    def struct(self) -> Struct:
        space, steps = self.space, np.ones(7 + layout.triples_of(layout.MOST_DEGREE), np.float32)
        steps[: len(self.steps.floats)] = self.steps.floats
        inverses = np.concatenate([steps[:3], 1 / steps[3:]])
        return Struct(
            *(self.gaussians or [None] * 5),
            *(space.keys, space.nodes, space.height_ends, space.coefficients, space.changes),
            *(
                space.order,
                space.forms,
                space.values,
                space.events,
                space.octree_events,
                space.rooms,
            ),
            *(self.blocks, self.starts, self.words, self.tallies, self.intervals, self.tokens),
            *(self.count, self.steps.degree, self.age, self.part, self.steps.knee, steps, inverses),
        )

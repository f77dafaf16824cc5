"""What the encoder and the decoder need from a device, and the memory that a frame is coded in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
import torch
from torch import Tensor

from ...raster.cuda.arguments import Floats, Pointer, Struct
from . import layout
from .quantisation import Steps

ROOM_TO_GROW = 1.25  # so that a count that varies does not allocate for every frame
_STEP_FLOATS = 7 + layout.triples_of(layout.MOST_DEGREE)


class Frame(Struct):
    """The kernels' argument, as ../math/frame.h declares it."""

    means: Pointer
    quats: Pointer
    log_scales: Pointer
    logits: Pointer
    sh: Pointer
    keys: Pointer
    nodes: Pointer
    height_ends: Pointer
    coefficients: Pointer
    changes: Pointer
    order: Pointer
    forms: Pointer
    values: Pointer
    events: Pointer
    octree_events: Pointer
    rooms: Pointer
    blocks: Pointer
    starts: Pointer
    words: Pointer
    tallies: Pointer
    intervals: Pointer
    tokens: Pointer
    count: int
    degree: int
    age: int
    part: int
    knee: int
    steps: Annotated[Floats, _STEP_FLOATS]
    inverse_steps: Annotated[Floats, _STEP_FLOATS]


class Workspace:
    """Buffers of 32-bit words, for frames of up to `chunks` chunks."""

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
    """The work on one frame. Each stage fills in more of it."""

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

    def struct(self) -> Frame:
        space, steps = self.space, np.ones(_STEP_FLOATS, np.float32)
        steps[: len(self.steps.floats)] = self.steps.floats
        means, quats, log_scales, logits, sh = self.gaussians or [None] * 5
        return Frame(
            means=means,
            quats=quats,
            log_scales=log_scales,
            logits=logits,
            sh=sh,
            keys=space.keys,
            nodes=space.nodes,
            height_ends=space.height_ends,
            coefficients=space.coefficients,
            changes=space.changes,
            order=space.order,
            forms=space.forms,
            values=space.values,
            events=space.events,
            octree_events=space.octree_events,
            rooms=space.rooms,
            blocks=self.blocks,
            starts=self.starts,
            words=self.words,
            tallies=self.tallies,
            intervals=self.intervals,
            tokens=self.tokens,
            count=self.count,
            degree=self.steps.degree,
            age=self.age,
            part=self.part,
            knee=self.steps.knee,
            steps=steps,
            inverse_steps=np.concatenate([steps[:3], 1 / steps[3:]]),
        )


class VideoBackend(Protocol):
    """The stages of the codec on one device. A stage may still be running when it returns, and
    copying a tensor to the host waits for it."""

    device: torch.device

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor: ...

    def result(self, *shape: int) -> Tensor:
        """Allocates one of a decoded frame's tensors."""
        ...

    def upload(self, array: np.ndarray) -> Tensor: ...

    def host_bytes(self, size: int) -> Tensor:
        """Allocates the kind of host memory that the device copies to and from fastest."""
        ...

    def to_device(self, data: Tensor) -> Tensor:
        """Copies `host_bytes` to the device. They must not change until the next wait."""
        ...

    def to_host(self, data: Tensor) -> np.ndarray:
        """Waits for the device, and returns the bytes."""
        ...

    def checksum(self, data: Tensor, before: int = 0) -> Callable[[], int]:
        """Starts `zlib.crc32` of 4-aligned device bytes. The returned function waits for it."""
        ...

    @property
    def holds_values(self) -> bool:
        """Whether the back end needs room for the whole frame's values between its kernels."""
        ...

    def order(self, job: Job) -> None:
        """Voxelises a key frame, and sorts it."""
        ...

    def model(self, job: Job) -> None:
        """Turns Gaussians into entropy-coding events, and counts them."""
        ...

    def write(self, job: Job) -> None:
        """Entropy-codes the events into blocks, each in its own buffer."""
        ...

    def pack(self, job: Job) -> None:
        """Concatenates the blocks."""
        ...

    def read(self, job: Job) -> None:
        """Decodes blocks to coefficients, and to Gaussians if the job has tensors for them."""
        ...

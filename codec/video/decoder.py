"""Decoding frames' bytes to tensors."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from . import layout, tables
from .backend import ROOM_TO_GROW, Job, VideoBackend, Workspace
from .payload import BadFrameError, parse, starts_of

OVERREAD_BYTES = 4  # the kernels may read two words past the last block


class Decoder:
    def __init__(
        self, backend: VideoBackend, admit: Callable[[int, int], None] = lambda *_: None
    ) -> None:
        """Calls `admit(count, degree)` before allocating, which raises if there is no room."""
        self._backend, self._admit = backend, admit
        self._space: Workspace | None = None
        self._last: Job | None = None
        self._room = backend.host_bytes(0)

    def room_for(self, size: int) -> memoryview:
        """Returns the best buffer for a frame's bytes. The next call may reuse its memory."""
        if len(self._room) < size + OVERREAD_BYTES:
            self._room = self._backend.host_bytes(int(size * ROOM_TO_GROW) + OVERREAD_BYTES)
        return self._room.numpy()[:size].data

    def decode(
        self,
        key: bool,
        count: int,
        data: bytes | memoryview,
        wanted: bool = True,
        checksum: int | None = None,
    ) -> list[Tensor]:
        """Returns means, quaternions, log scales, logits and SH, or nothing for a frame that is not
        `wanted` and only leads to a later one. After a BadFrameError, only a key frame can
        follow."""
        backend, last = self._backend, None if key else self._last
        self._last = None
        if not key and (last is None or last.count != count):
            raise BadFrameError
        sent = self._send(data)
        found = None if checksum is None else backend.checksum(sent[: len(data)])
        payload = parse(data, count, last and last.steps)  # while a GPU takes the bytes
        frequencies = tables.frequencies_of(payload.weights)
        if found and found() != checksum:
            raise BadFrameError
        steps = last.steps if last else payload.steps
        assert steps is not None
        if not (self._space and self._space.fits(count, steps.degree)):
            self._admit(count, steps.degree)
            self._space = None  # freed before its successor is made
            self._space = Workspace(backend.empty, count, steps.degree, False, backend.holds_values)
        shapes = (3,), (4,), (3,), (), (layout.triples_of(steps.degree), 3)
        tensors = [backend.result(count, *shape) for shape in shapes] if wanted else []
        job = Job(
            self._space,
            steps,
            count,
            last.age + 1 if last else 0,
            tensors,
            blocks=backend.upload(payload.blocks),
            tallies=backend.upload(np.zeros(1, np.int32)),
            starts=backend.upload(starts_of(payload.blocks)[0]),
            words=sent[len(data) - payload.words.nbytes :],
            intervals=backend.upload(tables.intervals_of(frequencies)),
            tokens=backend.upload(tables.tokens_of(frequencies)),
        )
        backend.read(job)
        if job.tallies.item():
            raise BadFrameError
        job.gaussians, self._last = None, job
        return tensors

    def _send(self, data: bytes | memoryview) -> Tensor:
        room = np.asarray(self.room_for(len(data)))
        room[:] = np.frombuffer(data, np.uint8)  # numpy copies nothing if they are there already
        return self._backend.to_device(self._room[: len(data) + OVERREAD_BYTES])

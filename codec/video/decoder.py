"""From frames' bytes to tensors."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from . import layout, tables
from .payload import BadFrameError, parse, starts_of
from .stages import Stages
from .workspace import Job, Workspace


class Decoder:
    def __init__(self, stages: Stages, admit: Callable[[int, int], None] = lambda *_: None) -> None:
        """`admit` is given a count and a degree, and raises if there is no room for them."""
        self._stages, self._admit = stages, admit
        self._space: Workspace | None = None
        self._last: Job | None = None

    def decode(self, key: bool, count: int, data: bytes, wanted: bool = True) -> list[Tensor]:
        """Means, quaternions, log scales, logits and SH; nothing for a frame that is not `wanted`,
        and only leads on to another. After a BadFrameError, only a key frame can follow."""
        stages, last = self._stages, None if key else self._last
        self._last = None
        if not key and (last is None or last.count != count):
            raise BadFrameError
        payload = parse(data, count, last and last.steps)
        steps = last.steps if last else payload.steps
        assert steps is not None
        if not (self._space and self._space.fits(count, steps.degree)):
            self._admit(count, steps.degree)
            self._space = None  # freed before its successor is made
            self._space = Workspace(stages.empty, count, steps.degree, False, stages.holds_values)
        shapes = (3,), (4,), (3,), (), (layout.triples_of(steps.degree), 3)
        tensors = [stages.empty(count, *shape) for shape in shapes] if wanted else []
        frequencies = tables.frequencies_of(payload.weights)
        job = Job(
            self._space,
            steps,
            count,
            last.age + 1 if last else 0,
            tensors,
            blocks=stages.upload(payload.blocks),
            tallies=stages.upload(np.zeros(1, np.int32)),
            starts=stages.upload(starts_of(payload.blocks)[0]),
            words=stages.upload(np.append(payload.words, np.zeros(2, np.uint16)).view(np.uint8)),
            intervals=stages.upload(tables.intervals_of(frequencies)),
            tokens=stages.upload(tables.tokens_of(frequencies)),
        )
        stages.read(job)
        if job.tallies.item():
            raise BadFrameError
        job.gaussians, self._last = None, job
        return tensors

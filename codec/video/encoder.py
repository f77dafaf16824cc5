"""Encoding a sequence of scenes as frames, with prediction wherever that is cheaper."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...splat.gaussians import Gaussians
from . import layout, tables
from .backend import Job, VideoBackend, Workspace
from .payload import head_of, starts_of
from .quantisation import Steps, steps_for

GRID_CHECK_INTERVAL = 4  # frames
MOST_SHRINKING = 2.0


@dataclass(frozen=True)
class CodedFrame:
    key: bool
    count: int
    head: bytes
    words: memoryview  # large, so not joined to the head
    checksum: int  # of the head and the words
    not_finite: int = 0  # Gaussians that were made invisible

    @property
    def data(self) -> bytes:
        return self.head + self.words


@dataclass(eq=False)
class _KeyFrame:
    steps: Steps
    count: int
    chunk_bytes: np.ndarray  # [chunks]: of their blocks, which are in 16-bit words
    age: int = 0


class Encoder:
    def __init__(self, backend: VideoBackend, quality: float, key_interval: int) -> None:
        self._backend, self._quality, self._key_interval = backend, quality, key_interval
        self._space: Workspace | None = None
        self._key: _KeyFrame | None = None

    def encode(self, frame: Gaussians) -> CodedFrame:
        """Encodes a frame of at most MOST_COUNT Gaussians, of at most MOST_DEGREE."""
        given = frame.means, frame.quats, frame.log_scales, frame.logit_opacities, frame.sh
        tensors = [t.detach().to(self._backend.device, torch.float32).contiguous() for t in given]
        key, self._key = self._key, None  # an error leaves nothing to predict from
        alike = key and (key.count, key.steps.degree) == (len(frame), frame.sh_degree)
        if key and alike and key.age + 1 < self._key_interval and not self._outgrown(key, frame):
            job = self._job(tensors, key.steps, key.age + 1)
            if (tallies := self._try_predicting(job, key.chunk_bytes)) is not None:
                coded, _ = self._finish(job, tallies)
                key.age, self._key = job.age, key
                return coded
        job = self._job(tensors, steps_for(frame, self._quality, key and key.steps), 0)
        self._backend.order(job)
        self._backend.model(job)
        coded, blocks = self._finish(job, _fetch(job.tallies))
        self._key = _KeyFrame(job.steps, job.count, 2 * (blocks >> 1).sum(1))
        return coded

    def _outgrown(self, key: _KeyFrame, frame: Gaussians) -> bool:
        """Returns whether the scene has shrunk so far that the key frame's grid is too coarse."""
        if key.age % GRID_CHECK_INTERVAL < GRID_CHECK_INTERVAL - 1:
            return False
        return steps_for(frame, self._quality, None).move < key.steps.move / MOST_SHRINKING

    def _job(self, tensors: list[Tensor], steps: Steps, age: int) -> Job:
        backend, count, degree = self._backend, len(tensors[0]), steps.degree
        if not (self._space and self._space.fits(count, degree)):
            self._space = None  # freed before its successor is made
            self._space = Workspace(backend.empty, count, degree, True, backend.holds_values)
        shape = layout.chunks_of(count), 1 + layout.channels_of(degree)
        blocks = backend.empty(*shape, dtype=torch.int32)
        tallies = backend.upload(np.zeros(layout.TALLIES, np.int32))
        return Job(self._space, steps, count, age, tensors, blocks, tallies)

    def _try_predicting(self, job: Job, key_bytes: np.ndarray) -> np.ndarray | None:
        """Returns the counts of events, or None if the key frame was cheaper, which means that
        these are other Gaussians. A sample of the chunks usually shows that, at a sixteenth of the
        cost."""
        tallies = None
        sample = key_bytes[:: layout.CHUNKS_PER_SAMPLE]
        for job.part, budget in (layout.SAMPLE_OF_CHUNKS, sample), (layout.OTHER_CHUNKS, key_bytes):
            self._backend.model(job)
            tallies = _fetch(job.tallies)
            if tallies[layout.TOO_FAR] or tables.estimated_bytes(tallies) >= budget.sum():
                return None
        return tallies

    def _finish(self, job: Job, tallies: np.ndarray) -> tuple[CodedFrame, np.ndarray]:
        backend, weights = self._backend, tables.weights_for(tallies)
        job.intervals = backend.upload(tables.intervals_of(tables.frequencies_of(weights)))
        backend.write(job)
        blocks = _fetch(job.blocks)
        starts, length = starts_of(blocks)
        job.starts, job.words = backend.upload(starts), backend.empty(2 * length, dtype=torch.uint8)
        backend.pack(job)
        head = head_of(None if job.age else job.steps, weights, blocks)
        checksum = backend.checksum(job.words, zlib.crc32(head))
        words, not_finite = backend.to_host(job.words).data, int(tallies[layout.NOT_FINITE])
        return CodedFrame(job.age == 0, job.count, head, words, checksum(), not_finite), blocks


def _fetch(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()

"""A card's `Stages` of splat video."""

from pathlib import Path

import torch

from ...raster.cuda.device import Device, Family, Kernel
from ...raster.cuda.source import source
from ..video.workspace import Job

_SOURCE = source(Path(__file__).with_name("video.cu"))
VIDEO = Family("the video codec")
VIDEO_KERNELS = (
    VOXELISE := Kernel(_SOURCE, "voxelise", 256, VIDEO),
    LOAD_ROWS := Kernel(_SOURCE, "load_rows", 128, VIDEO),
    MODEL_OCTREES := Kernel(_SOURCE, "model_octrees", 32, VIDEO),
    MODEL_CHANNELS := Kernel(_SOURCE, "model_channels", 96, VIDEO),  # degree 4 has 85 channels
    WRITE_BLOCKS := Kernel(_SOURCE, "write_blocks", 128, VIDEO),
    PACK_BLOCKS := Kernel(_SOURCE, "pack_blocks", 128, VIDEO),
    READ_BLOCKS := Kernel(_SOURCE, "read_blocks", 128, VIDEO),
    STORE_ROWS := Kernel(_SOURCE, "store_rows", 128, VIDEO),
)


class CudaVideo:
    holds_values = True

    def __init__(self, card: Device) -> None:
        self._card, self.device = card, card.torch_device
        self.empty, self.upload = card.empty, card.upload

    def order(self, job: Job) -> None:
        self._run(job, by_row=VOXELISE)
        keys = job.space.keys.view(torch.int64)[: job.count]
        ordered, order = keys.sort(stable=True)
        keys.copy_(ordered)
        job.space.order[: job.count] = order

    def model(self, job: Job) -> None:
        self._run(job, by_row=LOAD_ROWS, by_chunk=None if job.age else MODEL_OCTREES)
        self._run(job, by_chunk=MODEL_CHANNELS)

    def write(self, job: Job) -> None:
        self._run(job, by_chunk=WRITE_BLOCKS)

    def pack(self, job: Job) -> None:
        self._run(job, by_chunk=PACK_BLOCKS)

    def read(self, job: Job) -> None:
        self._run(job, by_chunk=READ_BLOCKS, by_row=STORE_ROWS if job.gaussians else None)

    def _run(self, job: Job, by_chunk: Kernel | None = None, by_row: Kernel | None = None) -> None:
        frame = job.struct()
        with self._card.launching() as launch:
            if by_chunk:
                launch(by_chunk, job.chunks, frame)
            if by_row:
                launch(by_row, by_row.blocks_for(job.count), frame)

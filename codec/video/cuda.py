"""The CUDA back end of the video codec. Its kernels are in ../cuda."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...raster.cuda.arguments import Pointer, Struct, Unsigned
from ...raster.cuda.device import Device, Family, Kernel
from ...raster.cuda.source import source
from . import layout
from .backend import Job

WARP = 32
BLOCK_ROWS, TILE_THREADS, TILE_CHANNELS = 128, 512, 8  # as in tile.cuh
CODER_THREADS = 128  # three warps for the 85 channels of degree 4, and one for the octree
PIECE_BYTES = 256  # as in checksum.cu

_TREES, _ENCODE, _DECODE, _CHECKSUM = (
    source(Path(__file__).parents[1] / "cuda" / f"{name}.cu")
    for name in ("trees", "encode", "decode", "checksum")
)
VIDEO = Family("the video codec")
VIDEO_KERNELS = (
    BUILD_NODES := Kernel(_TREES, "build_nodes", layout.CHUNK, VIDEO),
    MODEL_OCTREES := Kernel(_TREES, "model_octrees", layout.CHUNK, VIDEO),
    VOXELISE := Kernel(_ENCODE, "voxelise", 256, VIDEO),
    LOAD_ROWS := Kernel(_ENCODE, "load_rows", BLOCK_ROWS, VIDEO),
    MODEL_CHANNELS := Kernel(_ENCODE, "model_channels", TILE_THREADS, VIDEO),
    WRITE_BLOCKS := Kernel(_ENCODE, "write_blocks", CODER_THREADS, VIDEO),
    PACK_BLOCKS := Kernel(_ENCODE, "pack_blocks", 256, VIDEO),
    READ_BLOCKS := Kernel(_DECODE, "read_blocks", CODER_THREADS, VIDEO),
    RESTORE_CHANNELS := Kernel(_DECODE, "restore_channels", TILE_THREADS, VIDEO),
    STORE_ROWS := Kernel(_DECODE, "store_rows", BLOCK_ROWS, VIDEO),
    CHECKSUM := Kernel(_CHECKSUM, "checksum", 128, VIDEO),
)


class ChecksumJob(Struct):
    bytes: Pointer
    remainders: Pointer
    length: Unsigned
    before: Unsigned


class CudaVideo:
    holds_values = True

    def __init__(self, card: Device) -> None:
        self._card, self.device = card, card.torch_device
        self.empty = self.result = card.empty
        self.upload, self.host_bytes = card.upload, card.pinned

    def to_device(self, data: Tensor) -> Tensor:
        return self.empty(len(data), dtype=torch.uint8).copy_(data, non_blocking=True)

    def to_host(self, data: Tensor) -> np.ndarray:
        return self.host_bytes(len(data)).copy_(data).numpy()

    def checksum(self, data: Tensor, before: int = 0) -> Callable[[], int]:
        blocks = CHECKSUM.blocks_for(len(data) // PIECE_BYTES + 1)
        remainders = self.empty(blocks * CHECKSUM.threads // WARP, dtype=torch.int32)
        job = ChecksumJob(bytes=data, remainders=remainders, length=len(data), before=before)
        with self._card.launching() as launch:
            launch(CHECKSUM, blocks, job)
        return lambda: ~int(np.bitwise_xor.reduce(remainders.cpu().numpy())) & 0xFFFFFFFF

    def order(self, job: Job) -> None:
        self._run(job, {VOXELISE: VOXELISE.blocks_for(job.count)})
        keys = job.space.keys.view(torch.int64)[: job.count]
        ordered, order = keys.sort(stable=True)
        keys.copy_(ordered)
        job.space.order[: job.count] = order

    def model(self, job: Job) -> None:
        trees = 0 if job.age else job.chunks
        self._run(
            job,
            {
                BUILD_NODES: trees,
                MODEL_OCTREES: trees,
                LOAD_ROWS: LOAD_ROWS.blocks_for(job.count),
                MODEL_CHANNELS: _tiles_of(job),
            },
        )

    def write(self, job: Job) -> None:
        self._run(job, {WRITE_BLOCKS: job.chunks})

    def pack(self, job: Job) -> None:
        self._run(job, {PACK_BLOCKS: PACK_BLOCKS.blocks_for(WARP * job.blocks.numel())})

    def read(self, job: Job) -> None:
        self._run(
            job,
            {
                READ_BLOCKS: job.chunks,
                BUILD_NODES: 0 if job.age else job.chunks,
                RESTORE_CHANNELS: _tiles_of(job),
                STORE_ROWS: STORE_ROWS.blocks_for(job.count) if job.gaussians else 0,
            },
        )

    def _run(self, job: Job, grids: dict[Kernel, int]) -> None:
        """Launches each kernel in turn, on the given number of blocks."""
        frame = job.struct()
        with self._card.launching() as launch:
            for kernel, blocks in grids.items():
                launch(kernel, blocks, frame)


def _tiles_of(job: Job) -> int:
    return job.chunks * layout.stride_of(job.steps.degree) // TILE_CHANNELS

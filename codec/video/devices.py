"""Choosing where a video is coded. A card must first show that it gives the CPU's bytes."""

import functools

import torch

from ...raster.backends import gpu_or_none
from ...raster.cuda.device import Device
from ...raster.cuda.loading import first_use, load_kernels
from ...splat.gaussians import Gaussians
from ..cpu.video import CpuVideo
from ..cuda.video import CudaVideo
from .decoder import Decoder
from .encoder import Encoder
from .stages import Stages
from .steps import DEFAULT_QUALITY


def stages_for(device: torch.device) -> Stages:
    """The CPU does the work for a device that cannot, and a warning says why if it is a GPU."""
    found = gpu_or_none(lambda: card_stages(device)) if device.type == "cuda" else None
    return found or CpuVideo()


def card_stages(device: torch.device) -> CudaVideo:
    """Raises BackendUnavailableError."""
    return _checked(load_kernels(device).card)


@functools.cache
def _checked(card: Device) -> CudaVideo:
    with first_use():
        check_against_cpu(stages := CudaVideo(card))
    return stages


def check_against_cpu(stages: Stages) -> None:
    """On a key frame and two predicted ones, of more than one chunk."""
    random = torch.Generator().manual_seed(0)
    shapes = (3,), (4,), (3,), (), (4, 3)
    first = [torch.randn(1100, *shape, generator=random, device="cpu") for shape in shapes]
    coders = [(Encoder(s, DEFAULT_QUALITY, 3), Decoder(s)) for s in (CpuVideo(), stages)]
    for number in range(3):
        means, quats, log_scales, logits, sh = (tensor * (1 + 0.01 * number) for tensor in first)
        frame = Gaussians(means, quats, log_scales, logits, sh)
        expected, found = (encoder.encode(frame) for encoder, _ in coders)
        decoded = (d.decode(expected.key, expected.count, expected.data) for _, d in coders)
        pairs = zip(*decoded, strict=True)
        if found != expected or not all(torch.equal(a, b.cpu()) for a, b in pairs):
            raise RuntimeError("its video codec differs from the CPU's")

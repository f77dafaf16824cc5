"""Choosing where a video is coded. A card must first show that it gives the CPU's bytes."""

import torch

from ...raster.backends import gpu_or_none, load_backend
from ...raster.cuda.checked import Check
from ...raster.cuda.loading import load_card
from ...splat.gaussians import Gaussians
from .backend import VideoBackend
from .cpu import CpuVideo
from .cuda import VIDEO, CudaVideo
from .decoder import Decoder
from .encoder import Encoder
from .quantisation import DEFAULT_QUALITY


def video_backend_for(device: torch.device) -> VideoBackend:
    """Returns a device's back end, or else the CPU's, with a warning if the device is a GPU."""
    found = gpu_or_none(lambda: cuda_video_backend(device)) if device.type == "cuda" else None
    return found or CpuVideo()


def video_backend_named(backend: str) -> VideoBackend:
    """Returns the named back end, on torch's current card. Raises ValueError or
    BackendUnavailableError."""
    gpu = torch.device("cuda")
    return load_backend(backend, CpuVideo, lambda: cuda_video_backend(gpu), "code video")


def cuda_video_backend(device: torch.device) -> CudaVideo:
    """Returns a card's back end after its self-check, or raises BackendUnavailableError."""
    card = load_card(device, VIDEO_CHECKS)
    card.require(VIDEO)
    return CudaVideo(card)


def check_against_cpu(backend: VideoBackend) -> None:
    """Compares a back end with the CPU's on a key frame and two predicted frames."""
    random = torch.Generator().manual_seed(0)
    shapes = (3,), (4,), (3,), (), (4, 3)
    first = [
        torch.randn(1100, *shape, generator=random, dtype=torch.float32, device="cpu")
        for shape in shapes
    ]
    coders = [(Encoder(s, DEFAULT_QUALITY, 3), Decoder(s)) for s in (CpuVideo(), backend)]
    for number in range(3):
        means, quats, log_scales, logits, sh = (tensor * (1 + 0.01 * number) for tensor in first)
        frame = Gaussians(means, quats, log_scales, logits, sh)
        expected, found = (encoder.encode(frame) for encoder, _ in coders)
        decoded = (d.decode(expected.key, expected.count, expected.data) for _, d in coders)
        pairs = zip(*decoded, strict=True)
        if found != expected or not all(torch.equal(a, b.cpu()) for a, b in pairs):
            raise RuntimeError(f"frame {number} differs")


VIDEO_CHECKS: dict[str, Check] = {VIDEO.name: lambda card: check_against_cpu(CudaVideo(card))}

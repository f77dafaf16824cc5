"""The back ends by name, and the one typed call that draws with them."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from .cpu.kernels import CpuKernels
from .cpu.machine import instruction_sets, make_machine
from .cuda.loading import has_driver, load_kernels
from .gsplat_backend import GsplatProjection, load_gsplat
from .native import rasterizer_of
from .records import (
    BackendUnavailableError,
    NoUsableGpuError,
    Options,
    Picture,
    Rasterizer,
    SelfCheckError,
    Splats,
    Views,
)
from .reference import ReferenceProjection

BACKEND_NAMES = ("auto", "cpu", "cuda", "gsplat", "reference")

Loaded = TypeVar("Loaded")


class FallbackWarning(UserWarning):
    """There is a GPU, but the CPU is doing the work."""


def find_backend(name: str | Rasterizer, device: torch.device | None = None) -> Rasterizer:
    """`device` is where the tensors are. Only "auto" ever falls back, and it says why."""
    if callable(name):
        return name
    if name not in BACKEND_NAMES:
        raise ValueError(f"there is no back end {name!r}; choose from {', '.join(BACKEND_NAMES)}")
    gpu = device if device is not None and device.type == "cuda" else None
    if name == "reference":
        return ReferenceProjection
    if name == "gsplat":
        return partial(GsplatProjection, load_gsplat(), gpu or torch.device("cuda"))
    if name == "cuda":
        return rasterizer_of(load_kernels(gpu))
    if name == "auto" and gpu:  # the caller may well be training
        return rasterizer_of(gpu_or_none(partial(load_kernels, gpu), insist=True) or CpuKernels())
    return rasterizer_of(CpuKernels())


def gpu_or_none(load: Callable[[], Loaded], insist: bool = False) -> Loaded | None:
    """Warns on failure, unless the machine plainly has no GPU. A failed self-check is raised, and
    with `insist`, which is for training, so is whatever keeps a usable card from working."""
    try:
        return load()
    except BackendUnavailableError as error:
        usable = not isinstance(error, NoUsableGpuError)
        if isinstance(error, SelfCheckError) or (insist and usable):
            raise
        if has_driver():
            warnings.warn(f"Using the CPU, because {error}.", FallbackWarning, stacklevel=3)
        return None


def native_backends() -> dict[str, Rasterizer | BackendUnavailableError]:
    """Every variant of the native code by a label, or why this machine cannot run it."""
    found: dict[str, Rasterizer | BackendUnavailableError] = {
        f"cpu ({simd})": rasterizer_of(CpuKernels(make_machine(simd)))
        for simd in instruction_sets()
    }
    for name in "cuda", "gsplat":
        try:
            found[name] = find_backend(name)
        except BackendUnavailableError as error:
            found[name] = error
    return found


def render(
    splats: Splats, views: Views, options: Options, backgrounds: Tensor, backend: Rasterizer
) -> Picture:
    """`backgrounds` is [C, D], with the depth channel if there is one."""
    projection = backend(splats, views, options)
    return projection.blend(projection.footprints.means2d, backgrounds, None)

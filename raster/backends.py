"""The back ends' names, and their rasterizers. Whatever picks a device by name does it here."""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from . import rows as layout
from .cpu.kernels import CpuKernels
from .cuda.loading import has_driver, load_kernels
from .gsplat_backend import GsplatProjection, load_gsplat
from .native import Kernels, NativeProjection, Viewpoint, floats_on
from .packed import PackedSplats
from .records import (
    BackendUnavailableError,
    Blended,
    NoUsableGpuError,
    Options,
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


def load_backend(
    name: str,
    cpu: Callable[[], Loaded],
    cuda: Callable[[], Loaded],
    others: Callable[[str], Loaded] | str,
    insist: bool = False,
) -> Loaded:
    """Calls the loader that `name` asks for. Only "auto" ever falls back, as `gpu_or_none` does.

    `others` loads gsplat or the reference by name, or else says in words what they cannot do.
    """
    if name == "auto":
        return gpu_or_none(cuda, insist) or cpu()
    if name in ("cpu", "cuda"):
        return cpu() if name == "cpu" else cuda()
    choices = ", ".join(BACKEND_NAMES if callable(others) else BACKEND_NAMES[:3])
    if name not in BACKEND_NAMES:
        raise ValueError(f"there is no back end {name!r}; choose from {choices}")
    if isinstance(others, str):
        raise ValueError(f"the {name} back end cannot {others}; choose from {choices}")
    return others(name)


def find_rasterizer(name: str | Rasterizer, device: torch.device | None = None) -> Rasterizer:
    """`device` is where the tensors are, and "auto" stays with them."""
    if callable(name):
        return name
    gpu = device if device is not None and device.type == "cuda" else None

    def other(name: str) -> Rasterizer:
        if name == "reference":
            return ReferenceProjection
        return partial(GsplatProjection, load_gsplat(), gpu or torch.device("cuda"))

    return load_backend(
        "cpu" if name == "auto" and not gpu else name,
        lambda: NativeRasterizer(CpuKernels()),
        lambda: NativeRasterizer(load_kernels(gpu)),
        other,
        insist=True,  # the caller may well be training
    )


def gpu_or_none(load: Callable[[], Loaded], insist: bool = False) -> Loaded | None:
    """Returns None if `load` fails, with a warning unless the machine plainly has no GPU. It raises
    a failed self-check, and with `insist` also whatever keeps a usable card from working."""
    try:
        return load()
    except BackendUnavailableError as error:
        usable = not isinstance(error, NoUsableGpuError)
        if isinstance(error, SelfCheckError) or (insist and usable):
            raise
        if has_driver():
            warnings.warn(f"Using the CPU, because {error}.", FallbackWarning, stacklevel=4)
        return None


def render(
    splats: Splats, views: Views, options: Options, backgrounds: Tensor, backend: Rasterizer
) -> Blended:
    """Projects and blends. `backgrounds` is [C, D], with the depth channel if there is one."""
    projection = backend(splats, views, options)
    return projection.blend(projection.footprints.means2d, backgrounds, None)


class NativeRasterizer:
    """The rasterizer of one device's kernels. Calling it projects for autograd.

    `draw` and `medians` are for frame after frame without gradients. They keep their working
    memory, since on a CPU fresh pages would cost as much as the projection.
    """

    def __init__(self, kernels: Kernels) -> None:
        self.kernels, self._lock = kernels, threading.Lock()
        self._memory: Tensor | None = None

    def __call__(self, splats: Splats, views: Views, options: Options) -> NativeProjection:
        return NativeProjection(self.kernels, splats, views, options)

    def draw(
        self, splats: Splats | PackedSplats, view: Views, options: Options, background: Tensor
    ) -> Blended:
        """Draws one camera. Colours are harmonics, and tensors are float32 on the device."""
        viewpoint = _viewpoint(view, options, splats.sh_degree)
        image = background.new_empty(view.height, view.width, len(background))
        transmittance = background.new_empty(view.height, view.width, 1)
        with self._lock:
            if isinstance(splats, PackedSplats):
                rows, boxes = self._room_for(splats.count)
                self.kernels.project_packed(splats, viewpoint, rows, boxes)
            else:
                rows, boxes = self._room_for(len(splats.means))
                self.kernels.project(self._arrays(splats), viewpoint, rows, boxes, None)
            self.kernels.blend(rows, boxes, background, (image, transmittance), False, viewpoint)
        return Blended(image[None], transmittance[None])

    def medians(self, splats: Splats, view: Views, options: Options) -> Tensor:
        """Returns the Gaussian that takes each pixel's transmittance to a half, or -1, [H, W]."""
        viewpoint = _viewpoint(view, options, None)
        gaussians = splats.means.new_empty(view.height, view.width, dtype=torch.int32)
        with self._lock:
            rows, boxes = self._room_for(len(splats.means))
            self.kernels.project([*self._arrays(splats)[:-1], None], viewpoint, rows, boxes, None)
            self.kernels.find_medians(rows, boxes, gaussians)
        return gaussians

    def _room_for(self, count: int) -> tuple[Tensor, Tensor]:
        """Projection leaves the depth after the three colours, so a fourth channel is free."""
        padded, stride = layout.round_up(count), layout.row_floats(4)
        fields, device = self.kernels.box_fields, self.kernels.device
        size = padded * (stride + fields)
        if self._memory is None or len(self._memory) < size:
            self._memory = torch.empty(size, dtype=torch.float32, device=device)
        rows, boxes = self._memory[:size].tensor_split([padded * stride])
        return rows.view(padded, stride), boxes.view(fields, padded)

    def _arrays(self, splats: Splats) -> list[Tensor]:
        tensors = splats.means, splats.quats, splats.scales, splats.opacities, splats.colors[0]
        return [floats_on(self.kernels.device, tensor.detach()) for tensor in tensors]


def _viewpoint(view: Views, options: Options, sh_degree: int | None) -> Viewpoint:
    constants = layout.camera_constants(view.width, view.height, options)
    return Viewpoint(view.viewmats[0], view.intrinsics[0], constants, sh_degree)

"""Drawing a finished scene from any camera."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...raster.backends import find_backend, gpu_or_none
from ...raster.canvas import BackendCanvas, Canvas, NativeCanvas
from ...raster.cpu.kernels import CpuKernels
from ...raster.cuda.loading import load_kernels
from ...raster.median import median_depths
from ...raster.native import Kernels, rasterizer_of
from ...raster.packed import PackedSplats
from ...raster.records import BackendUnavailableError, Footprints, Options, Rasterizer, Splats
from ..camera import Camera
from ..errors import InputError
from ..gaussians import Vector
from ..scene import Scene


@dataclass(frozen=True)
class Easel:
    """A back end, and the device where it wants the scene."""

    name: str
    backend: Rasterizer
    canvas: Canvas
    device: torch.device

    @staticmethod
    def of(name: str, kernels: Kernels) -> "Easel":
        return Easel(name, rasterizer_of(kernels), NativeCanvas(kernels), kernels.device)


def find_easel(name: str = "auto") -> Easel:
    """ "auto" takes a GPU if it can. A back end asked for by name works or is refused."""
    with refusing_unavailable():
        if name == "auto":
            name = "cuda" if gpu_or_none(load_kernels) else "cpu"
        if name in ("cpu", "cuda"):
            return Easel.of(name, CpuKernels() if name == "cpu" else load_kernels())
        backend = find_backend(name)
    device = torch.device("cuda" if name == "gsplat" else "cpu")
    return Easel(name, backend, BackendCanvas(backend), device)


@contextmanager
def refusing_unavailable() -> Iterator[None]:
    try:
        yield
    except (ValueError, BackendUnavailableError) as error:
        remedy = "`tilesplat doctor` shows what this machine can run."
        raise InputError("--backend", f"{error}.", remedy) from error


@dataclass(frozen=True)
class Layers:
    color: Tensor  # [H, W, 3], over the background, not clamped
    transmittance: Tensor  # [H, W]
    depth_sum: Tensor | None  # [H, W]: camera z, blended like a colour

    @property
    def alpha(self) -> Tensor:
        return 1 - self.transmittance

    @property
    def depth(self) -> Tensor:
        """The expected camera z. Zero where nothing is drawn."""
        assert self.depth_sum is not None, "draw with depth=True"
        return self.depth_sum / self.alpha.clamp_min(1e-10)


class Renderer:
    """Holds one scene on a device. Any number of threads may draw it."""

    def __init__(self, scene: Scene, easel: Easel | None = None, near_plane: float = 0.01) -> None:
        self.scene, self.easel = scene, easel or find_easel()
        self._options = Options(near_plane, antialiased=scene.antialiased)
        drawn = scene if self.easel.canvas.packed else scene.unpacked()
        self._everything = self._splats = drawn.splats(self.easel.device)

    @property
    def local(self) -> bool:
        """If not, the scene's tensors are only a sample, and `draw` is all that works."""
        return self.easel.canvas.local

    def show_only(self, chosen: Tensor | None) -> None:
        """Hides the Gaussians where `chosen` [N] is false. None shows them all again."""
        whole = self._everything
        self._splats = whole if chosen is None else whole.only(chosen.to(self.easel.device))

    @torch.no_grad()
    def draw(
        self,
        camera: Camera,
        *,
        background: Vector | None = None,
        sh_degree: int | None = None,
        depth: bool = False,
    ) -> Layers:
        """The background and the degree are the scene's own, unless given."""
        splats, device = self._splats, self.easel.device
        if sh_degree is not None and sh_degree < self.scene.sh_degree:
            splats = replace(splats, sh_degree=sh_degree)
        behind = [*(background or self.scene.background), 0.0][: 3 + depth]
        behind = torch.tensor(behind, dtype=torch.float32, device=device)
        options = replace(self._options, depth=depth)
        picture = self.easel.canvas.draw(splats, camera.views(device), options, behind)
        color, transmittance = picture.color[0], picture.transmittance[0, ..., 0]
        return Layers(color[..., :3], transmittance, color[..., 3] if depth else None)

    @torch.no_grad()
    def median_depth(self, camera: Camera) -> Tensor:
        """[H, W]: the camera z at which transmittance falls through a half, or else zero.

        The scene must be unpacked, and held by this process.
        """
        canvas, splats, view = self.easel.canvas, self._splats, camera.views(self.easel.device)
        assert isinstance(canvas, BackendCanvas | NativeCanvas) and isinstance(splats, Splats)
        medians = canvas.medians(splats, view, self._options)
        return median_depths(splats, view, medians)

    @torch.no_grad()
    def footprints(self, camera: Camera) -> Footprints:
        """Where each Gaussian lands, with a first axis of size 1."""
        splats, views = self._splats, camera.views(self.easel.device)
        if isinstance(splats, PackedSplats):
            splats = splats.without_color()
        return self.easel.backend(splats, views, self._options).footprints

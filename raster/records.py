"""What goes into and comes out of a back end. C is cameras, N Gaussians, D channels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from torch import Tensor

MAX_SH_DEGREE = 4
MAX_IMAGE_SIDE = 1 << 15


class BackendUnavailableError(RuntimeError):
    def __init__(self, backend: str, reason: str, remedy: str | None = None) -> None:
        """`reason` is a clause, and `remedy` is whole sentences."""
        super().__init__(backend, reason, remedy)
        self.backend, self.reason, self.remedy = backend, reason, remedy

    def __str__(self) -> str:
        cause = f"the {self.backend} back end cannot run: {self.reason}"
        way_round = 'To do without the card, give --backend cpu, or backend="cpu" in Python'
        return f"{cause}.\n{self.remedy}\n{way_round}" if self.remedy else cause


class NoUsableGpuError(BackendUnavailableError):
    """There is no NVIDIA card, or none that any Python package would make work."""


class SelfCheckError(BackendUnavailableError):
    """A card's kernels do not give the CPU's results."""


@dataclass(frozen=True)
class Splats:
    means: Tensor  # [N, 3]
    quats: Tensor  # [N, 4], wxyz
    scales: Tensor  # [N, 3]
    opacities: Tensor  # [N]
    colors: Tensor  # [1 or C, N, D], or [1 or C, N, K, 3] with `sh_degree`. D may be 0.
    sh_degree: int | None = None

    @property
    def channels(self) -> int:
        return self.colors.shape[-1]

    def only(self, chosen: Tensor) -> "Splats":
        """Returns a copy in which the Gaussians are transparent where `chosen` [N] is false."""
        return replace(self, opacities=self.opacities * chosen)


@dataclass(frozen=True)
class Views:
    viewmats: Tensor  # [C, 4, 4], world to camera
    intrinsics: Tensor  # [C, 3, 3]
    width: int
    height: int


@dataclass(frozen=True)
class Options:
    near_plane: float = 0.01
    far_plane: float = 1e10
    eps2d: float = 0.3
    antialiased: bool = False
    depth: bool = False  # blend camera z as one more channel, the last


@dataclass(frozen=True)
class Footprints:
    """Gaussians on the screen. Everything is zero where one is not visible."""

    means2d: Tensor  # [C, N, 2]
    conics: Tensor  # [C, N, 3]: xx, xy and yy of the inverse covariance
    opacities: Tensor  # [C, N]
    depths: Tensor  # [C, N]
    radii: Tensor  # [C, N, 2] int32


@dataclass(frozen=True)
class Blended:
    color: Tensor  # [C, H, W, D], over the background
    transmittance: Tensor  # [C, H, W, 1]


# Called during backward with absgrad, [C, N, 2]: the centres' gradient with each pixel's share
# made positive.
AbsgradSink = Callable[[Tensor], None]


class Projection(Protocol):
    """A back end's Gaussians, projected and ready to blend."""

    footprints: Footprints

    def blend(
        self, means2d: Tensor, backgrounds: Tensor | None, on_absgrad: AbsgradSink | None
    ) -> Blended:
        """`means2d` equals the footprints' own, and is where the centres' gradient goes."""
        ...


Rasterizer = Callable[[Splats, Views, Options], Projection]

"""`render`: one picture of a scene, in one call."""

from collections.abc import Sequence
from numbers import Real
from typing import Protocol, runtime_checkable
from weakref import WeakKeyDictionary

import numpy as np

from ..backends.backend import Backend
from ..backends.registry import get_backend
from ..camera import Camera
from ..errors import InputError
from ..gaussians import Gaussians, Vector
from ..picture import Picture
from ..scene import InPieces
from .framing import checked_background, near_plane_at
from .renderer import Renderer

NEAR_PLANE_SAMPLES = 256  # Gaussians: only the order of magnitude of their distance matters

# A back end's working memory is kept for as long as its scene lives. Nothing that was computed from
# the scene is kept, since its tensors may change in place.
_backends: WeakKeyDictionary[Gaussians, dict[str, Backend]] = WeakKeyDictionary()


@runtime_checkable
class RendererSource(Protocol):
    """Draws a scene somewhere other than on one device, as `distributed.Cluster` does."""

    backend: str

    @property
    def is_needed(self) -> bool:
        """Whether it shares the work. If not, its `backend` on one device does as well."""
        ...

    def renderer(self, scene: InPieces[Gaussians], near_plane: float = ...) -> Renderer: ...


def render(
    scene: Gaussians,
    camera: Camera,
    *,
    background: Vector | None = None,
    near_plane: float | None = None,
    backend: str | RendererSource = "auto",
) -> Picture:
    """Returns the picture's `color` [H, W, 3], `alpha` [H, W] and `depth` [H, W], with no gradient.

    `camera` is relative to the scene's origin. The background is the scene's own unless it is
    given. The back end "auto" draws on the device that holds the scene's tensors.
    """
    require_gaussians(scene)
    if not isinstance(camera, Camera):
        cause = f"it is a {type(camera).__name__}, and not a Camera."
        raise InputError("camera", cause, "From a View or a NamedCamera, give its `.camera`.")
    background = checked_background(background)
    if backend == "auto" and not scene.means.is_cuda:
        backend = "cpu"
    renderer = renderer_for(scene, [camera], backend, near_plane)
    return renderer.draw(camera, background=background, depth=True)


def renderer_for(
    scene: Gaussians,
    cameras: Sequence[Camera],
    backend: str | RendererSource = "auto",
    near_plane: float | None = None,
) -> Renderer:
    """Returns a renderer of the scene as it is now, with a near plane that suits the cameras."""
    require_gaussians(scene)
    if near_plane is None:
        near_plane = near_plane_at(_typical_distance(scene, cameras))
    elif not (isinstance(near_plane, Real) and 0 < float(near_plane) < np.inf):
        raise InputError("near_plane", f"{near_plane!r} is not a distance.", "Leave it out.")
    if isinstance(backend, RendererSource):
        return backend.renderer(scene, near_plane)
    backends = _backends.setdefault(scene, {})
    if backend not in backends:
        backends[backend] = get_backend(backend)
    return Renderer(scene, backends[backend], near_plane)


def require_gaussians(scene: object) -> None:
    if not isinstance(scene, Gaussians):
        remedy = "Give `trainer.scene()`, or `read_scene(path)`."
        raise InputError("scene", f"it is a {type(scene).__name__}, and not Gaussians.", remedy)


def require_cameras(cameras: object) -> None:
    """Refuses all but a list of cameras, or of records that have one."""
    listed = cameras if isinstance(cameras, Sequence) else [None]
    if not all(isinstance(getattr(one, "camera", one), Camera) for one in listed):
        remedy = "Give `capture.views`, `read_cameras(path)`, or a list of Camera objects."
        raise InputError("cameras", "it is not a list of cameras or views.", remedy)


def _typical_distance(scene: Gaussians, cameras: Sequence[Camera]) -> float:
    """Returns the median distance from a Gaussian to the nearest camera, or 1 if there is none."""
    points = scene.means.detach()[:: len(scene) // NEAR_PLANE_SAMPLES + 1].cpu().double().numpy()
    positions = np.array([camera.position for camera in cameras])
    distances = np.linalg.norm(points[:, None] - positions, axis=2).min(1)
    distances = distances[np.isfinite(distances) & (distances > 0)]
    return float(np.median(distances)) if len(distances) else 1.0

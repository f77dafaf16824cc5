"""Turns the capture's point cloud, or a given scene, into the parameters of a new run."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.spatial import KDTree

from ....raster.cpu.machine import default_machine
from ...backends.parameters import GEOMETRY, LOG_SCALE, LOGIT, QUAT, Parameters
from ...camera import Camera
from ...datasets.capture import Capture
from ...gaussians import SH_DC, Gaussians, Vector
from ...scene import PIECE, Pieces
from ..hyperparameters import Hyperparameters
from .plane_sweep import sweep_points, viewing_distance

MAX_SWEPT_POINTS = 10_000  # found from the photos in about a second
SWEEP_GAIN = 4  # a plane sweep is worth its time if it multiplies the points by this
NEIGHBOURS = 3
# Limits on a Gaussian's size over its distance from the cameras, so a stray point fogs no view.
MIN_ANGLE, MAX_ANGLE = 1e-5, 0.05
FINITE_LIMIT = 30.0  # stands in for an infinite logit or log scale
_HASH_FACTORS = 0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9  # large, odd, unrelated


def scene_from_points(
    capture: Capture, count: int, random: np.random.Generator, hyper: Hyperparameters
) -> Pieces[Gaussians]:
    """Returns at most `count` round Gaussians, each about as wide as the gap to its neighbours."""
    views = capture.training_views
    distinct = _distinct(capture.points)
    points, colors = capture.points[distinct], capture.point_colors[distinct]
    if len(points) * SWEEP_GAIN < (wanted := min(count, MAX_SWEPT_POINTS)):
        swept, swept_colors = sweep_points(views, wanted, random)
        points, colors = np.concatenate([points, swept]), np.concatenate([colors, swept_colors])
    chosen = random.permutation(len(points))[:count]
    points, colors = points[chosen], colors[chosen]

    workers = default_machine().threads
    gaps = np.asarray(KDTree(points).query(points, k=1 + NEIGHBOURS, workers=workers)[0])[:, 1:]
    distances = _camera_distances(points, [view.camera for view in views])
    sizes = hyper.init_scale * np.sqrt(np.square(gaps).mean(1))
    sizes = sizes.clip(MIN_ANGLE * distances, MAX_ANGLE * distances).clip(1e-30)
    logit = math.log(hyper.init_opacity / (1 - hyper.init_opacity))

    def pieces() -> Iterator[Gaussians]:
        for first in range(0, len(points), PIECE):
            part = slice(first, first + PIECE)
            yield spheres(points[part], sizes[part], colors[part] / 255, logit, capture.origin)

    return Pieces(len(points), pieces)


def _distinct(points: np.ndarray) -> np.ndarray:
    """Returns the indices of the distinct points. Hashes sort ten times as fast as rows."""
    bits = (points.astype(np.float32) + np.float32(0)).view(np.uint32)  # no negative zero
    hashes = (bits * np.array(_HASH_FACTORS, np.uint64)).sum(1)
    return np.sort(np.unique(hashes, return_index=True)[1])


def spheres(
    points: np.ndarray, sizes: np.ndarray, colors: np.ndarray, logit: float, origin: Vector
) -> Gaussians:
    """Returns round Gaussians. `colors` are from 0 to 1."""
    return Gaussians(
        means=torch.tensor(points, dtype=torch.float32, device="cpu"),
        quats=torch.eye(1, 4, dtype=torch.float32, device="cpu").repeat(len(points), 1),
        log_scales=torch.from_numpy(np.log(sizes)).float()[:, None].repeat(1, 3),
        logit_opacities=torch.full((len(points),), logit, dtype=torch.float32, device="cpu"),
        sh=torch.tensor((colors - 0.5) / SH_DC, dtype=torch.float32, device="cpu")[:, None],
        origin=origin,
    )


def initial_parameters(scene: Gaussians, sh_degree: int) -> Parameters:
    parameters = Parameters.of(scene, sh_degree)
    geometry = parameters.values[GEOMETRY]
    geometry[:, QUAT] = torch.nn.functional.normalize(geometry[:, QUAT])
    for field in (LOG_SCALE, LOGIT):
        geometry[:, field].clamp_(-FINITE_LIMIT, FINITE_LIMIT)
    parameters.values[GEOMETRY] = geometry
    return parameters


def near_plane(scene: Gaussians, cameras: Sequence[Camera]) -> float:
    """Returns the rasterizer's default, or less in a world so small that it would cut the scene."""
    sample = scene.means[:: len(scene) // 1000 + 1].detach().cpu().numpy()
    typical = float(np.median(_camera_distances(sample, cameras))) or viewing_distance(cameras)
    return 0.01 * min(1.0, 2 * typical)


def _camera_distances(points: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """Returns the distance from each point to the nearest camera."""
    tree = KDTree([camera.position for camera in cameras])
    return np.asarray(tree.query(points, workers=default_machine().threads)[0])

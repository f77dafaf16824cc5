"""How far a mesh of the demo lies from the solids that the demo was ray-traced from."""

# pyright: reportPrivateUsage=false

import math
from collections.abc import Sequence
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np

from ...splat.camera import Camera
from ...splat.datasets import demo
from ...splat.mesh.open3d_loader import load_open3d
from ...splat.mesh.records import Mesh

POINTS = 100_000  # on each surface
THRESHOLD = 0.01  # for the F-score: a little under a pixel of the demo's photos
LEAST_VIEWS = 3  # a surface that fewer views see is not expected in the mesh


class SurfaceErrors(NamedTuple):
    accuracy: float  # the mean distance from the mesh to the truth
    completeness: float  # the mean distance from the truth to the mesh
    chamfer: float
    f_score: float


def surface_errors(mesh: Mesh, cameras: Sequence[Camera], points: int = POINTS) -> SurfaceErrors:
    """All of the mesh counts, and no distance is capped."""
    random = np.random.default_rng(0)
    away = distances_to_truth(points_on(mesh, points, random))
    missed = distances_to_mesh(mesh, _seen(true_points(points, random), cameras))
    accuracy, completeness = float(away.mean()), float(missed.mean())
    f_score = harmonic_mean([float(np.mean(each <= THRESHOLD)) for each in (away, missed)])
    return SurfaceErrors(accuracy, completeness, (accuracy + completeness) / 2, f_score)


def points_on(mesh: Mesh, count: int, random: np.random.Generator) -> np.ndarray:
    areas = np.linalg.norm(mesh.area_vectors(), axis=1)
    faces = mesh.faces[random.choice(len(areas), count, p=areas / areas.sum())]
    return np.einsum("nc,nci->ni", random.dirichlet(np.ones(3), count), mesh.vertices[faces])


def distances_to_mesh(mesh: Mesh, points: np.ndarray) -> np.ndarray:
    open3d, middle = load_open3d(), np.median(points, axis=0)
    tensor, scene = open3d.core.Tensor, open3d.t.geometry.RaycastingScene()
    scene.add_triangles(tensor(np.float32(mesh.vertices - middle)), tensor(np.uint32(mesh.faces)))
    return scene.compute_distance(tensor(np.float32(points - middle))).numpy()


def distances_to_truth(points: np.ndarray) -> np.ndarray:
    beyond_rim = np.maximum(np.hypot(points[:, 0], points[:, 1]) - demo.TABLE_RADIUS, 0)
    distances = [np.hypot(beyond_rim, points[:, 2])]
    for solid in demo._OBJECTS:
        local = points.T - solid.centre
        if isinstance(solid, demo._Sphere):
            signed = np.linalg.norm(local, axis=0) - solid.radius
        else:
            outside = np.abs(demo._turn(local, -solid.yaw)) - solid.half_size
            signed = np.linalg.norm(outside.clip(0), axis=0) + outside.max(0).clip(None, 0)
        distances.append(np.abs(signed))
    return np.min(distances, axis=0)


def true_points(count: int, random: np.random.Generator) -> np.ndarray:
    """Samples the demo's surfaces evenly by area, with about `count` points on the table."""
    density = count / (math.pi * demo.TABLE_RADIUS**2)
    radii, angles = demo.TABLE_RADIUS * random.random(count) ** 0.5, random.random(count) * math.tau
    parts = [np.stack([radii * np.cos(angles), radii * np.sin(angles), np.zeros(count)])]
    for solid in demo._OBJECTS:
        if isinstance(solid, demo._Sphere):
            rays = random.normal(size=(3, round(density * 4 * math.pi * solid.radius**2)))
            parts.append(solid.centre + solid.radius * rays / np.linalg.norm(rays, axis=0))
            continue
        for axis, half in enumerate(solid.half_size[:, 0]):
            local = random.uniform(-1, 1, (3, round(density * 8 * solid.half_size.prod() / half)))
            local[axis] = np.sign(local[axis])
            parts.append(solid.centre + demo._turn(local * solid.half_size, solid.yaw))
    return np.hstack(parts).T


def _seen(points: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    views = np.zeros(len(points), int)
    for camera in cameras:
        unsettled = np.flatnonzero(views < LEAST_VIEWS)
        pixels = camera.project(points[unsettled])[0]
        framed = unsettled[((pixels >= 0) & (pixels <= (camera.width, camera.height))).all(1)]
        rays = (points[framed] - camera.position).T
        lengths = np.linalg.norm(rays, axis=0)
        hits = [solid.hit(camera.position[:, None], rays / lengths) for solid in demo._SOLIDS]
        views[framed] += np.abs(np.min(hits, axis=0) - lengths) < 1e-4
    return points[views >= LEAST_VIEWS]

"""From a scene to a coloured mesh: measure depths, fuse, clean, simplify, repair, and colour."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from ..camera import Camera
from ..errors import InputError
from ..rendering.framing import Framing
from ..rendering.renderer import Renderer
from .coloring import Sighting, fit_colors
from .depth_maps import CLEAR, DepthMap, samples_of
from .drawing import MeshRenderer
from .fusion import fuse
from .lattice import Grid, GridPlanner, Lattice
from .parallel import mapped
from .records import Mesh
from .repair import made_manifold, with_holes_filled, without_floaters
from .shaping import cropped, simplified, smoothed
from .viewpoints import generated_cameras, spread_out

# Of the memory. A block's voxels are small beside its faces, while those are simplified.
BYTES_PER_BLOCK = 90_000
BYTES_PER_PIXEL = 36  # nine times a depth's, so that the maps take a ninth
SAMPLES_PER_BLOCK = 80  # enough to find every block that has a surface
VIEWS, PHOTOS_PER_VIEW = 192, 3  # more views add little, unless a capture is very long
COLOR_VIEWS = 128  # likewise; in a long capture, two in three of those views
FLOATER_FACES = 400  # before simplifying: about a ball of six voxels across
HOLE_EDGES = 80  # likewise: a hole of some fifteen voxels across
# What lies further than both is sky: in radii of the cameras' places, and of the subject.
HORIZON_OVER_CAMERAS, HORIZON_OVER_SUBJECT = 50, 20

Item = TypeVar("Item")
Progress = Callable[[str, int, int], object]  # a stage, its steps done, and their total


@dataclass(frozen=True, eq=False)
class MeshSettings:
    faces: int  # at most
    memory: float  # bytes, beyond those of the program and the scene
    voxel: float | None = None  # one size throughout, in place of what the memory allows
    bounds: np.ndarray | None = None  # [2, 3], in the coordinates of the scene's means


@dataclass(frozen=True, eq=False)
class Meshed:
    mesh: Mesh  # in the coordinates of the scene's means
    lattice: Lattice
    views: int
    fused_faces: int
    sightings: list[Sighting]  # the scene's pictures, which the colours were fitted to
    reach: tuple[np.ndarray | None, float]  # the bounds, and the greatest depth


class EmptyMeshError(Exception):
    """Its text says where the surface was lost."""


def make_mesh(
    renderer: Renderer,
    framing: Framing,
    cameras: Sequence[Camera],
    settings: MeshSettings,
    on_progress: Progress = lambda *_: None,
) -> Meshed:
    """Reads no photo: everything comes from the scene, as `cameras` see it, or else others."""
    cameras = cameras or generated_cameras(renderer.scene, framing)
    cameras = spread_out(cameras, max(VIEWS, len(cameras) // PHOTOS_PER_VIEW), framing.radius)
    pixels = settings.memory / BYTES_PER_PIXEL / len(cameras)
    cameras = [camera.within(pixels) for camera in cameras]

    farthest = _horizon(cameras, framing) if settings.bounds is None else CLEAR
    measured = counted(cameras, "Measuring depth", on_progress)
    maps = list(mapped(partial(DepthMap.of, renderer, farthest=farthest), measured))
    grid = _plan(maps, settings)
    fused = fuse(maps, grid, partial(on_progress, "Fusing"))
    del maps
    on_progress("Simplifying", 0, 1)
    mesh = _finished(fused, grid.lattice, settings)
    if not len(mesh.faces):
        raise EmptyMeshError("the views agree on no surface")

    sightings: list[Sighting] = []

    def look() -> Iterator[Sighting]:
        few = spread_out(cameras, max(COLOR_VIEWS, 2 * len(cameras) // 3), framing.radius)
        for camera in counted(few, "Colouring", on_progress):
            drawn = renderer.draw(camera).color.nan_to_num().clamp(0, 1)
            sightings.append(Sighting(camera, (255 * drawn).round().byte().cpu().numpy()))
            yield sightings[-1]

    colors = fit_colors(MeshRenderer(mesh, framing.near_plane), look())
    mesh, reach = replace(mesh, colors=colors), (settings.bounds, farthest)
    return Meshed(mesh, grid.lattice, len(cameras), len(fused.faces), sightings, reach)


def counted(items: Sequence[Item], stage: str, on_progress: Progress) -> Iterator[Item]:
    for done, item in enumerate(items, 1):
        yield item
        on_progress(stage, done, len(items))


def _horizon(cameras: Sequence[Camera], framing: Framing) -> float:
    eyes = np.array([camera.position for camera in cameras])
    spread = float(np.linalg.norm(eyes - eyes.mean(0), axis=1).max())
    distance = float(np.linalg.norm(eyes - framing.centre, axis=1).max())
    return max(HORIZON_OVER_CAMERAS * spread, HORIZON_OVER_SUBJECT * framing.radius + distance)


def _plan(maps: Sequence[DepthMap], settings: MeshSettings) -> Grid:
    most_blocks = int(settings.memory / BYTES_PER_BLOCK)
    samples = samples_of(maps, settings.bounds, SAMPLES_PER_BLOCK * most_blocks)
    if not len(samples.points):
        raise EmptyMeshError("no camera sees anything opaque")
    planner = GridPlanner(samples)
    if settings.voxel is None:
        return planner.best(most_blocks)
    if settings.voxel > (extent := float(np.ptp(samples.points, axis=0).max())) / 4:
        cause = f"{settings.voxel:g} leaves no shape to something that is {extent:.3g} across."
        raise InputError("--voxel", cause, f"Leave out --voxel, or try {extent / 100:.2g}.")
    # Counted on a grid that fits, since too fine a one has more blocks than there are samples.
    fitting = planner.finest_even(most_blocks)
    least = fitting.lattice.voxel * math.sqrt(len(fitting.blocks) / most_blocks)
    if settings.voxel < least:
        needed = settings.memory * min(least / settings.voxel, 1e100) ** 2
        raise InputError(
            "--voxel",
            f"a grid of {settings.voxel:g} would need about {needed / 1e9:.3g} GB of memory,"
            f" and the budget is {settings.memory / 1e9:g} GB.",
            f"Use --voxel {1.06 * least:.2g} or more, crop with --bounds, or raise --memory.",
        )
    return planner.even(settings.voxel)


def _finished(fused: Mesh, lattice: Lattice, settings: MeshSettings) -> Mesh:
    """Works in cells for as long as it can, so that faces go where the voxels are fine."""
    mesh = fused
    if settings.bounds is not None:
        mesh = cropped(mesh, lattice.points(mesh.vertices), settings.bounds)
    if not len(mesh.faces):
        return mesh
    mesh = with_holes_filled(without_floaters(mesh, FLOATER_FACES), HOLE_EDGES)
    emphasis = lattice.emphasis()  # or the backdrop's noise would take most of the faces
    mesh = replace(mesh, vertices=emphasis.cells(smoothed(mesh).vertices))
    mesh = simplified(mesh, settings.faces)
    points = lattice.points(emphasis.points(mesh.vertices))
    if settings.bounds is not None:
        points = points.clip(*settings.bounds)
    return made_manifold(replace(mesh, vertices=points))

"""Seed points from a PLY point cloud, named by a capture or lying beside it."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..gaussians import SH_DC
from ..ply_table import columns, field_names, open_vertices, read_ply, vertex_colors
from .files import FileFinder
from .reconstruction import NO_POINTS, Points

# In any case of letters. Sparse clouds come before dense ones, which are slow to read.
_USUAL_NAMES = (
    "points3D.ply",  # the original 3DGS, BlenderNeRF
    "sparse_pc.ply",  # nerfstudio
    "pointcloud.ply",  # LichtFeld Studio
    "point_cloud.ply",  # nerfstudio, from Polycam
    "points.ply",
    "sparse.ply",
    "sparse_points.ply",
    "init.ply",
    "reconstruction.ply",  # OpenSfM; nerfstudio, from ODM
    "global_points.ply",  # nerfstudio, from Aria
    "points3D_downsample2.ply",  # 4D Gaussians
    "points3D_multipleview.ply",
    "fused.ply",  # COLMAP's dense stereo
)
_OTHER_SPELLINGS = {
    "red": ("r", "diffuse_red"),
    "green": ("g", "diffuse_green"),
    "blue": ("b", "diffuse_blue"),
    "rgb": ("rgba",),
}
_CHANNELS = ["red", "green", "blue"]
_BASE_COLOR = ["f_dc_0", "f_dc_1", "f_dc_2"]
_OF_SPLATS = {"f_dc_0", "scale_0", "rot_0", "packed_position"}
# The original 3DGS writes its random start into a capture that has no points: this grey, this cube.
_RANDOM_GREY, _RANDOM_REACH = 127, 1.3001


def find_point_cloud(folders: Iterable[Path], notes: list[str]) -> Points:
    """The first under a usual name. Nobody asked for it, so a bad one only gets a note."""
    finder = FileFinder()
    places = (folder / name for folder, name in product(dict.fromkeys(folders), _USUAL_NAMES))
    for path in filter(None, map(finder.file, places)):
        try:
            if _OF_SPLATS & set(_named(open_vertices(path).head)):
                notes.append(f"{path} is a trained scene, so it is not taken for seed points.")
            elif _is_random(points := read_point_cloud(path)):
                notes.append(f"{path} is another trainer's random start, so it is not used.")
            elif points:
                notes.append(f"Using the seed points in {path}.")
                return points
        except InputError as error:
            notes.append(f"Passed over {error.source}: {error.cause}")
    return NO_POINTS


def read_point_cloud(path: Path) -> Points:
    """A cloud's points, a mesh's vertices or a splat scene's centres; grey if without colour."""
    for table in read_ply(path).tables.values():
        if {"x", "y", "z"} <= set(named := _named(table)):
            positions = columns(table, [named[axis] for axis in "xyz"], np.float64)
            return Points(
                positions, np.rint(_colors(table).clip(0, 1) * 255).astype(np.uint8), path
            )
    raise InputError(
        path, "has no vertices with x, y and z.", "Replace it with a point cloud, or remove it."
    )


def _named(table: np.ndarray) -> dict[str, str]:
    """The table's name for each property, by the usual one. CloudCompare adds the prefixes."""
    named = {
        name.lower().removeprefix("scalar_").removeprefix("scal_"): name
        for name in reversed(field_names(table))
    }
    for usual, others in _OTHER_SPELLINGS.items():
        if other := next((name for name in (usual, *others) if name in named), None):
            named[usual] = named[other]
    return named


def _colors(table: np.ndarray) -> np.ndarray:
    """[P, 3], from 0 to 1."""
    named = _named(table)
    if set(_CHANNELS) <= set(named):
        channels = [table[named[name]] for name in _CHANNELS]
        # A char is signed in PLY, but writers that say so mean a byte.
        channels = [one.view(np.uint8) if one.dtype == np.int8 else one for one in channels]
        colors = vertex_colors(np.rec.fromarrays(channels, names=_CHANNELS))
        assert colors is not None
        return colors
    if "rgb" in named and (packed := table[named["rgb"]]).itemsize == 4:  # PCL's 0xAARRGGBB
        bits = packed.view(packed.dtype.byteorder + "u4")
        return (bits[:, None] >> np.array([16, 8, 0], np.uint32) & 255) / 255
    if set(_BASE_COLOR) <= set(named):
        return 0.5 + SH_DC * np.nan_to_num(columns(table, [named[name] for name in _BASE_COLOR]))
    return np.full((len(table), 3), 0.5)


def _is_random(points: Points) -> bool:
    is_grey = bool(points) and (points.colors == _RANDOM_GREY).all()
    return bool(is_grey and (np.abs(points.positions) <= _RANDOM_REACH).all())

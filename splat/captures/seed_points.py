"""Seed points from a PLY point cloud."""

from pathlib import Path

import numpy as np

from ..errors import InputError
from ..gaussians import SH_DC
from ..ply_table import columns, field_names, read_ply, vertex_colors
from .reconstruction import Points


def read_point_cloud(path: Path) -> Points:
    """A cloud's points, a mesh's vertices or a splat scene's centres; grey if without colour."""
    table = read_ply(path).tables.get("vertex")
    if table is None or not {"x", "y", "z"} <= set(field_names(table)):
        raise InputError(
            path, "has no vertices with x, y and z.", "Replace it with a point cloud, or remove it."
        )
    colors = vertex_colors(table)
    if colors is None:
        colors = np.full((len(table), 3), 0.5)
        base_color = ["f_dc_0", "f_dc_1", "f_dc_2"]
        if set(base_color) <= set(field_names(table)):
            colors += SH_DC * np.nan_to_num(columns(table, base_color))
    return Points(
        columns(table, ["x", "y", "z"], np.float64),
        np.rint(colors.clip(0, 1) * 255).astype(np.uint8),
        path,
    )

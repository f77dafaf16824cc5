"""A mesh file, placed in its scene and ready to draw."""

from pathlib import Path

import numpy as np

from ...codec.mesh.formats import read_mesh
from ...splat.errors import InputError
from ...splat.mesh.drawing import MeshRenderer
from .scene import OpenedScene


def open_mesh(path: Path, opened: OpenedScene) -> MeshRenderer:
    x, y, z = opened.framing.up.tolist()
    mesh = read_mesh(path, (x, y, z), opened.renderer.scene.origin).triangles()
    if not len(mesh.faces):
        raise InputError(path, "has no face with three corners.", "Give another mesh.")
    origin = np.array(opened.renderer.scene.origin)
    return MeshRenderer(mesh.moved(-origin), opened.framing.near_plane)

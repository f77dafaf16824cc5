"""Reading and writing a mesh, in the format that its extension names."""

from pathlib import Path

import numpy as np

from ...splat.errors import InputError
from ...splat.gaussians import LARGEST, Vector
from ...splat.mesh.records import Mesh, Polygons
from ..checks import damaged
from ..gltf.container import recognises as is_glb
from . import glb, obj, ply, stl
from .placement import Placement

READERS = {".ply": ply.read, ".obj": obj.read, ".glb": glb.read, ".stl": stl.read}
WRITERS = {".ply": ply.write, ".obj": obj.write, ".glb": glb.write}


def read_mesh(path: Path, up: Vector | None = None, origin: Vector = (0.0, 0.0, 0.0)) -> Polygons:
    """In the capture's coordinates. `up` and `origin` are the scene's, for a .glb that does not
    record them."""
    scene = up and Placement(origin, up)
    suffix = path.suffix.lower()
    if suffix not in READERS:
        remedy = f"Give one of these, or export it as one: {', '.join(READERS)}."
        raise InputError(path, "is not a mesh file that can be read.", remedy)
    try:
        if suffix == ".glb":
            with path.open("rb") as file:
                if not is_glb(file.read(4)):
                    raise damaged(path, "is not a binary glTF file.")
        with np.errstate(all="ignore"):  # what is not finite is refused below
            polygons = glb.read(path, scene) if suffix == ".glb" else READERS[suffix](path)
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}.", "Check the path.") from error
    if not len(polygons.corners):
        remedy = "Give a mesh. `mesh-scene SCENE -o OUT` makes one of a splat scene."
        raise InputError(path, "has no faces.", remedy)
    if polygons.corners.min() < 0 or polygons.corners.max() >= len(polygons.vertices):
        raise damaged(path, "has a face that names a vertex which it does not have.")
    if not (np.abs(polygons.vertices) < LARGEST).all():
        raise damaged(path, "has a vertex whose position is not a finite number.")
    return polygons


def check_writable(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        remedy = f"End the name with one of these: {', '.join(WRITERS)}."
        raise InputError(path, "does not name a mesh format that can be written.", remedy)


def write_mesh(path: Path, mesh: Mesh, placement: Placement) -> None:
    """Atomically."""
    check_writable(path)
    if not len(mesh.faces):
        raise InputError(path, "would have no faces.", "Give a mesh that has some.")
    WRITERS[path.suffix.lower()](path, mesh, placement)

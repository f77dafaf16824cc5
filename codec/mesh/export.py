"""A scene's mesh as a file, with its audit and its scores beside it. Auditing any mesh file."""

import math
import os
import time
import warnings
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...splat.errors import InputError, argument
from ...splat.gaussians import Gaussians, Vector
from ...splat.io.memory import memory_errors, peak_memory_mb
from ...splat.io.staging import staged, write_json
from ...splat.mesh.audit import Audit, audit
from ...splat.mesh.extract import FACES, MEMORY, Extraction, MeshSettings, Progress, make_mesh
from ...splat.mesh.open3d_loader import load_open3d
from ...splat.notes import status
from ...splat.rendering.framing import frame_scene, unit_up
from ...splat.rendering.renderer import Renderer
from ..cameras_json import NamedCamera
from ..opening import OpenedScene, cameras_for, open_to_draw
from .fidelity import HeldOutPhotos, earlier_pictures, picture_names, report_name, score_fidelity
from .formats import check_writable, read_mesh, write_mesh

VERSION = 1  # of the report


def mesh_scene(
    scene: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    faces: int = FACES,
    bounds: ArrayLike | None = None,
    memory: float = MEMORY,
    voxel: float | None = None,
    cameras: str | os.PathLike[str] | None = None,
    up: Vector | None = None,
    backend: str = "auto",
    overwrite: bool = False,
    on_progress: Progress | None = None,
) -> dict[str, Any]:
    """Meshes a scene file or a run, and writes the mesh, its report, and pictures that compare it
    with the held-out photos. Returns the report. The keywords are the flags of `mesh-scene`."""
    began, out, up = time.monotonic(), Path(output).expanduser(), unit_up(up)
    if isinstance(scene, Gaussians):
        remedy = "Give its file, or use `write_mesh(path, extract_mesh(scene))`."
        raise InputError("scene", "it is in memory, and a report needs a file.", remedy)
    settings, progress = (
        MeshSettings(faces, memory, voxel, bounds),
        on_progress or (lambda *_: None),
    )
    check_writable(out)
    load_open3d()
    capture = None if cameras is None else Path(cameras).expanduser()
    opened = _open(scene, capture, up, backend)
    if out.exists() and out.samefile(opened.file):
        raise InputError(out, "is the scene itself.", f"Choose another {argument('output')}.")
    photos = HeldOutPhotos(opened.cameras, capture)
    pictures = picture_names(out, [one.name for one in photos.cameras])
    names, obsolete = [out.name, report_name(out), *pictures], partial(earlier_pictures, out)
    try:
        with memory_errors(), staged(out.parent, names, overwrite, obsolete=obsolete) as stage:
            if not (used := [one.camera for one in opened.cameras if not one.held_out]):
                message = "the scene has no cameras, so it is measured from above and around."
                warnings.warn(message, stacklevel=2)
            made = make_mesh(opened.renderer, opened.framing, used, settings, progress, opened.file)
            write_mesh(stage / out.name, replace(made.mesh, up_is_exact=up is not None))
            written, size = read_mesh(stage / out.name), (stage / out.name).stat().st_size
            report = _report(out, size, audit(written)) | {"meshing": _facts(made, began)}
            if pictures:
                exported = written.triangles().moved(-np.array(made.mesh.origin))
                places = [stage / name for name in pictures]
                tiers = score_fidelity(opened, made, exported, size, photos, places, progress)
                report |= {"pictures": pictures, "tiers": tiers}
            report["peak_memory_mb"] = peak_memory_mb()
            write_json(stage / report_name(out), report)
    except MemoryError as error:
        remedy = f"Give a smaller {argument('memory')}, which makes the voxels larger,"
        remedy += f" or crop with {argument('bounds')}."
        raise InputError(scene, "meshing it ran out of memory.", remedy) from error
    opened.found.announce()
    if not any(named.held_out for named in opened.cameras):
        remedy = f"Train with {argument('hold_out', True)} for that."
        status.info("note: no photo was held out, so fidelity is not scored. %s", remedy)
    return report


def audit_mesh(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the audit of a PLY, OBJ, GLB or STL file, with the keys that docs/mesh.md lists."""
    found = audit(read_mesh(path := Path(path).expanduser()))
    return _report(path, path.stat().st_size, found)


def _report(path: Path, size: int, found: Audit) -> dict[str, Any]:
    return {"version": VERSION, "file": path.name, "bytes": size, **asdict(found)}


def _open(
    path: str | os.PathLike[str], capture: Path | None, up: Vector | None, backend: str
) -> OpenedScene:
    """Opens the scene unpacked, and frames it without its held-out cameras."""
    opened = open_to_draw(path, capture, up, backend)
    scene, cameras = opened.renderer.scene.unpacked(), opened.cameras
    if capture:
        cameras = _with_run_split(cameras, cameras_for(scene, opened.file, None, quiet=True).named)
    framing = frame_scene(scene, [one.camera for one in cameras if not one.held_out], up)
    renderer = Renderer(scene, opened.renderer.backend, framing.near_plane)
    return OpenedScene(opened.file, renderer, framing, replace(opened.found, named=cameras))


def _with_run_split(given: list[NamedCamera], own: list[NamedCamera]) -> list[NamedCamera]:
    """A capture does not know which of its photos a run held out, nor at what size."""
    known = {one.name: one for one in own}
    return [
        replace(known[one.name], photo=one.photo or known[one.name].photo)
        if one.name in known and known[one.name].held_out
        else replace(one, held_out=one.held_out and one.name not in known)
        for one in given
    ]


def _facts(made: Extraction, began: float) -> dict[str, Any]:
    lattice = made.lattice
    core = {"centre": (lattice.centre + made.mesh.origin).tolist(), "radius": lattice.core}
    return {
        "views": made.views,
        "voxel": lattice.voxel,
        "core": core if math.isfinite(lattice.core) else None,
        "fused_faces": made.fused_faces,
        "seconds": time.monotonic() - began,
    }

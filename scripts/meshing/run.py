"""What `mesh-scene` does with a scene."""

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...codec.cameras_json import NamedCamera
from ...codec.mesh.formats import check_writable, read_mesh, write_mesh
from ...codec.mesh.placement import Placement
from ...splat.errors import InputError
from ...splat.io.memory import PROGRAM_BYTES, memory_errors, peak_memory_mb, total_memory
from ...splat.io.staging import staged, write_json
from ...splat.mesh.audit import audit
from ...splat.mesh.meshing import EmptyMeshError, Meshed, MeshSettings, Progress, make_mesh
from ...splat.mesh.toolkit import load_open3d
from ...splat.notes import duration
from ...splat.rendering.framing import frame_scene
from ...splat.rendering.renderer import Renderer
from ..commands.mesh_scene import MeshOptions
from ..console.progress import Stages, say
from ..opening.cameras import cameras_for
from ..opening.held_out_photos import HeldOutPhotos
from ..opening.scene import OpenedScene, open_to_draw
from .audit import print_audit, report_name, report_of
from .tiers import earlier_pictures, picture_names, print_tiers, score_tiers


def run(options: MeshOptions) -> None:
    began, out = time.monotonic(), options.out
    check_writable(out)
    if options.memory > (total := (total_memory() - PROGRAM_BYTES) / 1e9):
        cause = f"{options.memory:g} GB is more than this machine has to spare: {total:.1f} GB."
        raise InputError("--memory", cause, "Give less, and crop with --bounds for more detail.")
    load_open3d()
    opened = _open(options)
    photos = HeldOutPhotos(opened.cameras, options.cameras)
    pictures = picture_names(out, [one.name for one in photos.cameras])
    names = [out.name, report_name(out), *pictures]
    obsolete = partial(earlier_pictures, out)
    try:
        with (
            memory_errors(),
            staged(out.parent, names, options.overwrite, obsolete=obsolete) as stage,
            Stages() as stages,
        ):
            meshed = _mesh(opened, options, stages.count)
            origin, (x, y, z) = opened.renderer.scene.origin, opened.framing.up.tolist()
            placement = Placement(origin, (x, y, z), up_is_exact=options.up is not None)
            write_mesh(stage / out.name, meshed.mesh, placement)
            written, size = read_mesh(stage / out.name), (stage / out.name).stat().st_size
            found = audit(written)
            report = report_of(out, size, found)
            report["meshing"] = _facts(meshed, began, origin)
            if pictures:
                report["pictures"] = pictures
                exported = written.triangles().moved(-np.array(origin))
                places = [stage / name for name in pictures]
                report["tiers"] = score_tiers(
                    opened, meshed, exported, size, photos, places, stages.count
                )
            write_json(stage / report_name(out), report | {"peak_memory_mb": peak_memory_mb()})
    except MemoryError as error:
        remedy = "Give a smaller --memory, which makes the voxels larger, or crop with --bounds."
        raise InputError(options.scene, "meshing it ran out of memory.", remedy) from error
    opened.announce_cameras()
    print_audit(found)
    if tiers := report.get("tiers"):
        print_tiers(tiers, len(tiers[0]["held_out"]))
    elif not any(named.held_out for named in opened.cameras):
        say("note: no photo was held out, so fidelity is not scored. Train with --eval for that.")
    beside = f"{report_name(out)} and {Path(pictures[0]).parent}/" if pictures else report_name(out)
    say(f"Wrote {out} in {duration(time.monotonic() - began)}, and beside it {beside}")


def _open(options: MeshOptions) -> OpenedScene:
    """With the scene unpacked, and framed without its held-out cameras."""
    opened = open_to_draw(options.scene, options.cameras, options.up, options.backend)
    if options.out.exists() and options.out.samefile(opened.file):
        raise InputError(options.out, "is the scene itself.", "Choose another -o.")
    scene, cameras = opened.renderer.scene.unpacked(), opened.cameras
    if options.cameras:
        own = cameras_for(scene, opened.file, None, quiet=True).named
        cameras = _with_the_run_s_split(cameras, own)
    framing = frame_scene(scene, [one.camera for one in cameras if not one.held_out], options.up)
    renderer = Renderer(scene, opened.renderer.backend, framing.near_plane)
    return OpenedScene(
        opened.file, renderer, framing, cameras, cameras_source=opened.cameras_source
    )


def _with_the_run_s_split(given: list[NamedCamera], own: list[NamedCamera]) -> list[NamedCamera]:
    """A capture does not know which of its photos a run held out, nor at what size."""
    known = {one.name: one for one in own}
    return [
        replace(known[one.name], photo=one.photo or known[one.name].photo)
        if one.name in known and known[one.name].held_out
        else replace(one, held_out=one.held_out and one.name not in known)
        for one in given
    ]


def _mesh(opened: OpenedScene, options: MeshOptions, on_progress: Progress) -> Meshed:
    origin = np.array(opened.renderer.scene.origin)
    bounds = None if options.bounds is None else np.reshape(options.bounds, (2, 3)) - origin
    settings = MeshSettings(options.faces, options.memory * 1e9, options.voxel, bounds)
    if not (cameras := [one.camera for one in opened.cameras if not one.held_out]):
        say("note: the scene has no cameras, so it is measured from above and around.")
    try:
        return make_mesh(opened.renderer, opened.framing, cameras, settings, on_progress)
    except EmptyMeshError as error:
        cause, framing = f"there is nothing to mesh: {error}", opened.framing
        remedy = "Look at it with view-scene. Train it for longer, or give its own --cameras."
        if bounds is not None:
            box = [
                *(framing.centre + origin - framing.radius),
                *(framing.centre + origin + framing.radius),
            ]
            digits = max(0, 2 - math.floor(math.log10(framing.radius)))
            around = ",".join(f"{number:.{digits}f}" for number in box)
            cause += " inside --bounds"
            remedy = f"Widen them. The subject lies within --bounds={around}"
        elif options.voxel is not None:
            remedy = "Leave out --voxel, or give one that suits the scene's size."
        raise InputError(opened.file, f"{cause}.", remedy) from None


def _facts(meshed: Meshed, began: float, origin: tuple[float, ...]) -> dict[str, Any]:
    lattice = meshed.lattice
    core = {"centre": (lattice.centre + origin).tolist(), "radius": lattice.core}
    return {
        "views": meshed.views,
        "voxel": lattice.voxel,
        "core": core if math.isfinite(lattice.core) else None,
        "fused_faces": meshed.fused_faces,
        "seconds": time.monotonic() - began,
    }

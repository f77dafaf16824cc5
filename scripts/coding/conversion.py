"""One run of `convert-scene`: read, write, read back, compare."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...codec import read_scene, tsplat, write_scene
from ...codec.cameras_json import NamedCamera
from ...codec.checks import require_room_to_convert
from ...codec.formats import SceneFormat, input_format, open_scene, output_format
from ...codec.spz.container import STANDARD_AXES, axes_matrix, load, states_axes
from ...splat.backends.registry import get_backend
from ...splat.camera import Camera
from ...splat.errors import InputError
from ...splat.gaussians import Gaussians
from ...splat.io.memory import memory_errors
from ...splat.io.staging import claimed_file
from ...splat.rendering.evaluation import MAX_PSNR, comparison_views, fills, psnr_between
from ...splat.rendering.framing import Framing, frame_scene
from ...splat.rendering.renderer import Renderer
from ..commands.convert_scene import ConvertOptions
from ..console.progress import say
from ..opening.cameras import SceneCameras, cameras_for
from ..opening.scene import file_of
from ..system import check_environment


def run_conversion(source: Path, target: Path, options: ConvertOptions) -> None:
    check_environment()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
    source, backend = file_of(source), get_backend(options.backend)
    reading, writing = _keywords(source, target, options)
    with claimed_file(target, options.overwrite, "OUT"), memory_errors():
        scene = read_scene(source, **reading)
        cameras = cameras_for(scene, source, options.cameras)
        named = cameras.named
        framing = frame_scene(scene, [one.camera for one in named], options.up)
        converted = _changed(scene, options, framing.home)
        if "cameras" in output_format(target).options:
            writing["cameras"] = cameras_to_fit(named)
        described = _describe(source, len(scene), scene.sh_degree)  # OUT may replace it
        require_room_to_convert(target, output_format(target).name, len(scene), converted.sh_degree)
        cameras.announce()
        say(f"Writing {len(scene):,} Gaussians to {target}")
        began = time.perf_counter()
        write_scene(target, converted, **writing)
        seconds = time.perf_counter() - began
        result = open_scene(target)
        print(described)
        print(f"{_describe(target, len(result), result.sh_degree)}, written in {seconds:.1f} s")
        before, after = (Renderer(one, backend, framing.near_plane) for one in (scene, result))
        views, kind = _views_to_judge_by(before, cameras, framing)
        psnr = psnr_between(before, after, views)
    error = "none that shows" if psnr >= MAX_PSNR else f"{psnr:.1f} dB PSNR"
    print(f"Error against the source, drawn from {len(views)} {kind}: {error}")
    if "spz_axes" in output_format(target).options and "spz_axes" not in writing:
        other = "For SuperSplat or splat-transform, which take it for RDF, add --spz-axes RDF."
        say(f"Its axes are SPZ's standard {STANDARD_AXES}. {other}")


def _views_to_judge_by(
    source: Renderer, cameras: SceneCameras, framing: Framing
) -> tuple[list[Camera], str]:
    """And what to call them."""
    held_out = [one.camera for one in cameras.named if one.held_out]
    if chosen := held_out or [one.camera for one in cameras.named]:
        if fills(source, views := comparison_views(chosen, framing)):
            kind = "held-out cameras" if held_out else "of the cameras"
            return views, f"{kind} in {cameras.source}"
        framing = frame_scene(replace(source.scene.unpacked(), home=None), up=framing.up)
    return comparison_views((), framing), "views around it"


def cameras_to_fit(named: Sequence[NamedCamera]) -> list[Camera]:
    """Held-out cameras stay out, so that they can judge the result."""
    return [one.camera for one in named if not one.held_out] or [one.camera for one in named]


def _axes_are_for(source: Path, written: SceneFormat) -> bool:
    """From one SPZ to another, the flag is for the one whose axes are open."""
    if "spz_axes" not in input_format(source).options:
        return False
    return "spz_axes" not in written.options or not states_axes(load(source))


def _keywords(
    source: Path, target: Path, options: ConvertOptions
) -> tuple[dict[str, Any], dict[str, Any]]:
    """For reading and for writing. Refuses the flags that neither format takes."""
    reading, writing, written = {}, {}, output_format(target)
    for name in "texture", "bytes_per_splat", "spz_axes":
        if (value := getattr(options, name)) is None:
            continue
        if name == "spz_axes" and _axes_are_for(source, written):
            reading[name] = value
        elif name in written.options:
            writing[name] = value
        else:
            owner = ".spz" if name == "spz_axes" else ".tsplat"
            cause = f"it is for {owner} files, and {target} would be {written.name}."
            raise InputError("--" + name.replace("_", "-"), cause, "Leave the flag out.")
    if options.spz_axes is not None:
        axes_matrix(options.spz_axes)
    tsplat.check_options(options.texture, options.bytes_per_splat)
    return reading, writing


def _changed(scene: Gaussians, options: ConvertOptions, home: Camera) -> Gaussians:
    if options.sh_degree is not None:
        scene = replace(scene, sh=scene.sh[:, : (options.sh_degree + 1) ** 2])
    return scene if options.up is None else replace(scene, up=options.up, home=home)


def _describe(path: Path, count: int, degree: int) -> str:
    if path.name == "meta.json":  # an unbundled SOG
        size = sum(file.stat().st_size for file in (path, *path.parent.glob("*.webp")))
    else:
        size = path.stat().st_size
    each = f" ({size / count:.2f} a Gaussian)" if count else ""
    return f"{path}: {count:,} Gaussians, SH degree {degree}, {size:,} bytes{each}"

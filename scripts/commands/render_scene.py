"""`render-scene`: its flags. filming/run.py does the work."""

import math
import os
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ...splat.errors import InputError
from ..flags.drawing import BackendName, SceneFile, Up
from ..flags.frame_range import parse_frames
from ..flags.spread import MaxResident, PageDir, Spread, Workers
from ..flags.vectors import Vector, parse_background, parse_up
from .importing import quickly

DEFAULT_FPS = 30.0
ORBIT_SECONDS = 6
MAX_FPS, MAX_FRAMES = 1000, 1_000_000


@dataclass(frozen=True)
class RenderOptions:
    """Named after the flags. None means not given."""

    file: Path
    output: Path
    cameras: Path | None
    orbit: bool
    path: Path | None
    depth: bool
    size: tuple[int, int] | None
    downscale: float
    frames: int | None  # of a still scene
    span: slice | None  # of a video
    fps: float
    background: Vector | None
    up: Vector | None
    backend: str
    overwrite: bool


def render_scene(
    file: SceneFile,
    *,
    output: Annotated[
        Path, Option("--output", "-o", metavar="OUT", help="A folder, an .mp4, or one .png.")
    ],
    cameras: Annotated[
        Path | None,
        Option(metavar="CAPTURE", help="Draw each view of a capture, or of a cameras.json."),
    ] = None,
    orbit: Annotated[bool, Option("--orbit", help="Go once around the subject.")] = False,
    path: Annotated[
        Path | None, Option(metavar="FILE", help="Fly a path that was saved in view-scene.")
    ] = None,
    depth: Annotated[bool, Option("--depth", help="Also write the depth.")] = False,
    size: Annotated[
        str | None,
        Option(metavar="WxH", help="In pixels.  [default: the cameras' own, or 1280x720]"),
    ] = None,
    downscale: Annotated[float, Option(metavar="F", help="Divide each side by F.")] = 1.0,
    frames: Annotated[
        str | None,
        Option(
            metavar="N|A:B",
            help="How many, of an orbit or a path. Of a splat video, those from A and before B."
            f"  [default: {ORBIT_SECONDS} seconds, the path's own, or all]",
        ),
    ] = None,
    fps: Annotated[
        float | None,
        Option(metavar="F", help=f"Frames a second.  [default: {DEFAULT_FPS:g}, or a video's own]"),
    ] = None,
    background: Annotated[
        str | None,
        Option(
            metavar="COLOUR", help="black, white, or R,G,B from 0 to 1.  [default: the scene's]"
        ),
    ] = None,
    up: Up = None,
    backend: BackendName = "auto",
    workers: Workers = None,
    max_resident: MaxResident = None,
    page_dir: PageDir = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files in the way.")] = False,
) -> None:
    """Draw a scene or a splat video to PNGs or an MP4."""
    if path and (orbit or cameras):
        other = "--orbit" if orbit else "--cameras"
        raise InputError("--path", f"it and {other} both say where to look.", "Give one of them.")
    _check_range("--downscale", downscale, 1, math.inf)
    if fps is not None:
        _check_range("--fps", fps, 0.01, MAX_FPS)
    count, span = _parse_frames(frames)
    behind = None if background is None else parse_background(background)
    for channel in behind or ():
        _check_range("--background", channel, 0, 1)
    options = RenderOptions(
        file=file,
        output=output.expanduser(),
        cameras=cameras,
        orbit=orbit,
        path=path and path.expanduser(),
        depth=depth,
        size=None if size is None else _parse_size(size),
        downscale=downscale,
        frames=count,
        span=span,
        fps=fps or DEFAULT_FPS,
        background=behind,
        up=None if up is None else parse_up(up),
        backend=backend,
        overwrite=overwrite,
    )
    spread, scratch = Spread(workers, max_resident, page_dir), Path(tempfile.gettempdir())
    with quickly():
        from ...distributed.plan import under_torchrun
        from ..filming.run import run_rendering
        from ..opening.scene import open_spread
        from ..opening.video import is_video, open_video

    if under_torchrun() and os.environ["RANK"] == "0" and is_video(file.expanduser()):
        # Now, or the other ranks would wait for this one.
        remedy = "Run the command without it."
        raise InputError("torchrun", "a video's frames are drawn on one device.", remedy)
    spread.follow(scratch)
    if not is_video(file.expanduser()):
        with spread.scene(backend, scratch) as sharded:
            run_rendering(options, open_spread(sharded, file, cameras, options.up, backend))
        return
    sharing = {"--workers": workers, "--max-resident": max_resident, "--page-dir": page_dir}
    for flag in (flag for flag, value in sharing.items() if value is not None):
        raise InputError(flag, "a video's frames are drawn on one device.", "Leave the flag out.")
    with open_video(file.expanduser(), cameras, options.up, backend) as video:
        run_rendering(replace(options, fps=fps or video.clip.frames.fps), video)


def _parse_frames(text: str | None) -> tuple[int | None, slice | None]:
    if text is None:
        return None, None
    if not re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", text):
        return None, parse_frames(text)
    _check_range("--frames", int(text), 1, MAX_FRAMES)
    return int(text), None


def _check_range(flag: str, value: float, low: float, high: float) -> None:
    if not (low <= value <= high and math.isfinite(value)):
        allowed = f"from {low} to {high:,}" if math.isfinite(high) else f"of {low} or more"
        raise InputError(flag, f"{value} is out of range.", f"Give a number {allowed}.")


def _parse_size(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9][0-9]{0,8})[xX]([1-9][0-9]{0,8})", text):
        return int(match[1]), int(match[2])
    raise InputError("--size", f"{text!r} is not understood.", "Write it like 1920x1080.")

"""`tilesplat bench`: its flags."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...splat.errors import InputError

DEFAULT_SECONDS = 20.0


def bench(
    capture: Annotated[
        Path | None, Argument(metavar="CAPTURE", help="What to train.  [default: the demo]")
    ] = None,
    *,
    time: Annotated[
        list[float] | None,
        Option(
            metavar="SECONDS", help=f"A run's budget; repeatable.  [default: {DEFAULT_SECONDS:g}]"
        ),
    ] = None,
    downscale: Annotated[float, Option(metavar="F", help="Divide the photos' sides by F.")] = 1.0,
    compare: Annotated[
        list[Path] | None,
        Option(metavar="SCENE", help="Score another tool's scene on the same held-out photos."),
    ] = None,
    kernels: Annotated[
        bool, Option(help="Profile the GPU's kernels, or without one the CPU's.")
    ] = True,
    viewer: Annotated[
        bool, Option("--viewer", help="Measure the viewer instead: on --scene, and on a run.")
    ] = False,
    player: Annotated[
        bool, Option("--player", help="Measure the web player instead, on --scene, in Chromium.")
    ] = False,
    formats: Annotated[
        bool,
        Option("--formats", help="Compare the formats instead, on --scene and CAPTURE's photos."),
    ] = False,
    video: Annotated[
        bool,
        Option(
            "--video", help="Measure the video codec instead: its speed, or on --scene its size."
        ),
    ] = False,
    workers: Annotated[
        int | None,
        Option(metavar="N", min=2, help="Measure N workers instead: their traffic, or a CAPTURE."),
    ] = None,
    scene: Annotated[
        Path | None,
        Option(metavar="FILE", help="What to use.  [default: 500,000 generated Gaussians]"),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="With --formats or --video, a new SVG of size and quality."),
    ] = None,
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the figures to this new file.")
    ] = None,
) -> None:
    """Measure training and drawing on this machine. Keep it otherwise idle."""
    suites = {
        "--viewer": viewer,
        "--player": player,
        "--formats": formats,
        "--video": video,
        "--workers": workers,
    }
    if len(chosen := [flag for flag, given in suites.items() if given]) > 1:
        raise InputError(chosen[0], f"it and {chosen[1]} are different benchmarks.", "Give one.")
    if scene and not (viewer or player or formats or video):
        cause = "it is for --viewer, --player, --formats or --video."
        raise InputError("--scene", cause, "Add one, or drop --scene.")
    if plot and not (scene and (formats or video)):
        cause = "it is for --formats or --video, with a --scene."
        raise InputError("--plot", cause, "Add those, or drop --plot.")
    if (player or video) and capture:
        raise InputError(chosen[0], "it takes no CAPTURE.", "Give it a --scene alone.")
    if formats and not scene:
        raise InputError("--formats", "it needs a real scene.", "Name one with --scene.")
    from . import suite

    budgets = time or [DEFAULT_SECONDS]
    if workers:
        suite.run_worker_suite(workers, capture, downscale, json)
    elif formats and scene:
        suite.run_format_suite(scene, capture, downscale, plot, json)
    elif video:
        suite.run_video_suite(scene, plot, json)
    elif player:
        suite.run_player_suite(scene, json)
    elif viewer:
        suite.run_viewer_suite(scene, capture, downscale, max(budgets), json)
    else:
        suite.run_suite(capture, budgets, downscale, compare or [], kernels, json)

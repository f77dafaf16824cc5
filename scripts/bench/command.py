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
    scene: Annotated[
        Path | None,
        Option(metavar="FILE", help="What to view.  [default: 500,000 generated Gaussians]"),
    ] = None,
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the figures to this new file.")
    ] = None,
) -> None:
    """Measure training and drawing on this machine. Keep it otherwise idle."""
    if scene and not (viewer or player):
        raise InputError("--scene", "it is for --viewer or --player.", "Add one, or drop --scene.")
    if player and (viewer or capture):
        raise InputError("--player", "it takes no --viewer or CAPTURE.", "Give it a --scene alone.")
    from .suite import run_player_suite, run_suite, run_viewer_suite

    budgets = time or [DEFAULT_SECONDS]
    if player:
        run_player_suite(scene, json)
    elif viewer:
        run_viewer_suite(scene, capture, downscale, max(budgets), json)
    else:
        run_suite(capture, budgets, downscale, compare or [], kernels, json)

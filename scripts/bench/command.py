"""`tilesplat bench`: its flags."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...splat.errors import InputError

DEFAULT_SECONDS = 20.0

# For each suite, what it may be given, and what it must be.
_TAKES = {
    None: ("CAPTURE", ""),
    "--viewer": ("CAPTURE --scene", ""),
    "--player": ("--scene", ""),
    "--formats": ("CAPTURE --scene --plot", "--scene"),
    "--workers": ("CAPTURE", ""),
    "--video": ("--scene --plot", ""),
    "--footage": ("CAPTURE", "CAPTURE"),
    "--poses": ("CAPTURE", "CAPTURE"),
    "--flaws": ("CAPTURE", "CAPTURE"),
    "--loading": ("", ""),
    "--mesh": ("CAPTURE --scene", ""),
}


@dataclass(frozen=True)
class BenchOptions:
    """Named after the flags."""

    suite: str | None
    capture: Path | None
    budgets: list[float]
    downscale: float
    compare: list[Path]
    kernels: bool
    workers: int | None
    scene: Path | None
    plot: Path | None
    json: Path | None


def _suite(flag: str, what: str) -> Any:
    return Option(flag, help=f"Instead, measure {what}.")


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
    viewer: Annotated[bool, _suite("--viewer", "the viewer, on --scene and on a run")] = False,
    player: Annotated[bool, _suite("--player", "the web player, on --scene")] = False,
    formats: Annotated[bool, _suite("--formats", "the formats, on --scene and CAPTURE")] = False,
    workers: Annotated[
        int | None,
        Option(metavar="N", min=2, help="Instead, measure N workers: their traffic, or a CAPTURE."),
    ] = None,
    video: Annotated[bool, _suite("--video", "video coding: its speed, or --scene's size")] = False,
    footage: Annotated[bool, _suite("--footage", "train-video on CAPTURE")] = False,
    poses: Annotated[bool, _suite("--poses", "solving CAPTURE's poses")] = False,
    flaws: Annotated[bool, _suite("--flaws", "the remedies, on a spoilt CAPTURE")] = False,
    loading: Annotated[bool, _suite("--loading", "loading more photos than fit memory")] = False,
    mesh: Annotated[bool, _suite("--mesh", "meshes: the demo's, or --scene's of CAPTURE")] = False,
    scene: Annotated[
        Path | None,
        Option(metavar="FILE", help="A scene, a run or frames.  [default: generated Gaussians]"),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="A new SVG of --scene's size against quality.")
    ] = None,
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the figures to this new file.")
    ] = None,
) -> None:
    """Measure training and drawing on this machine. Keep it otherwise idle."""
    asked = viewer, player, formats, workers, video, footage, poses, flaws, loading, mesh
    chosen = [flag for flag, given in zip(list(_TAKES)[1:], asked, strict=True) if flag and given]
    if len(chosen) > 1:
        raise InputError(chosen[0], f"it and {chosen[1]} are different benchmarks.", "Give one.")
    suite = chosen[0] if chosen else None
    _check(suite, {"CAPTURE": capture, "--scene": scene, "--plot": plot})
    from .suite import run_suite

    budgets, others = time or [DEFAULT_SECONDS], compare or []
    run_suite(
        BenchOptions(
            suite, capture, budgets, downscale, others, kernels, workers, scene, plot, json
        )
    )


def _check(suite: str | None, inputs: dict[str, Path | None]) -> None:
    allowed, needed = map(str.split, _TAKES[suite])
    given = [name for name, path in inputs.items() if path]
    for name in given:
        if name not in allowed:
            takers = ", ".join(s for s, (takes, _) in _TAKES.items() if s and name in takes.split())
            cause = f"{suite} takes none." if suite else f"it is for {takers}."
            raise InputError(name, cause, f"Drop {name}, or choose a benchmark that takes it.")
    needed += ["--scene"] * ("--plot" in given)
    needed += ["CAPTURE", "--scene"] * (suite == "--mesh" and bool(given))
    for name in needed:
        if name not in given:
            raise InputError(suite or "bench", f"it needs a real {name}.", "Name one.")

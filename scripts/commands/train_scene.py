"""`train-scene`: its flags. training/run.py does the work."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...splat.errors import InputError
from ..flags import training
from ..flags.spread import MaxResident, PageDir, Spread, Without, Workers
from ..flags.vectors import parse_background, parse_up
from ..flags.viewer import Host, NoBrowser, Port, ViewerOptions
from ..training.options import RunOptions
from .importing import quickly


def train_scene(
    capture: Annotated[
        Path | None,
        Argument(metavar="CAPTURE", help="A folder of photos, with or without poses, or a video."),
    ] = None,
    *,
    output: Annotated[Path | None, training.OUTPUT] = None,
    check: Annotated[
        bool, Option("--check", help="Only say what CAPTURE holds, and the memory to expect.")
    ] = False,
    demo: Annotated[
        bool, Option("--demo", help="Ray-trace a small capture and train that. Implies --eval.")
    ] = False,
    preset: training.Preset = None,
    steps: Annotated[int | None, Option(metavar="N", help="Fit the schedule to N steps.")] = None,
    time: Annotated[
        float | None, Option(metavar="SECONDS", help="Fit the schedule to this training time.")
    ] = None,
    max_gaussians: training.MaxGaussians = None,
    downscale: training.Downscale = None,
    sh_degree: Annotated[
        int | None, Option(metavar="D", help="View-dependent colour, 0 to 3.  [default: 3]")
    ] = None,
    evaluate: Annotated[
        bool, Option("--eval", help="Hold out every 8th photo, and score the scene on those.")
    ] = False,
    seed: training.Seed = None,
    background: training.Background = None,
    up: training.Up = None,
    init: Annotated[
        Path | None, Option(metavar="SCENE", help="Start from this scene, not the seed points.")
    ] = None,
    exposure: training.Exposure = None,
    refine_poses: training.RefinePoses = None,
    antialiased: training.Antialiased = None,
    sky: training.Sky = None,
    surface: training.Surface = False,
    resume: training.Resume = False,
    overwrite: training.Overwrite = False,
    backend: Annotated[
        str | None,
        Option(metavar="NAME", help="auto, cpu, cuda, gsplat or reference.  [default: auto]"),
    ] = None,
    workers: Workers = None,
    max_resident: MaxResident = None,
    page_dir: PageDir = None,
    without: Without = None,
    viewer: Annotated[bool, Option("--viewer", help="Watch and pause it in a browser.")] = False,
    host: Host = None,
    port: Port = None,
    no_browser: NoBrowser = False,
) -> None:
    """Train a splat scene from photos or a video."""
    if demo and capture:
        raise InputError("--demo", "it makes its own capture.", "Drop --demo, or the capture.")
    if check and (resume or not capture):
        remedy = "Give CAPTURE, and neither --demo nor --resume."
        raise InputError("--check", "it reads a capture.", remedy)
    if not (demo or capture or resume):
        raise InputError("CAPTURE", "none is given.", "Name a folder or a video, or try --demo.")
    training.refuse_both(resume, overwrite)
    if not viewer and (host is not None or port is not None):
        flag = "--port" if host is None else "--host"
        raise InputError(flag, "it is for the viewer.", f"Add --viewer, or drop {flag}.")
    spread = Spread(workers, max_resident, page_dir, tuple(without or ()))
    watching = ViewerOptions.of(host, port, no_browser) if viewer else None
    options = RunOptions(
        capture=training.remembered(capture),
        demo=demo or None,
        preset=preset,
        steps=steps,
        time=time,
        max_gaussians=max_gaussians,
        downscale=downscale,
        sh_degree=sh_degree,
        eval=evaluate or demo or None,
        seed=seed,
        background=None if background is None else parse_background(background),
        up=None if up is None else parse_up(up),
        init=training.remembered(init),
        backend=backend,
        exposure=exposure,
        refine_poses=refine_poses,
        antialiased=antialiased,
        sky=sky,
        surface=surface or None,
    )
    if check:
        with quickly():
            from ..training.check import check_capture

        return check_capture(options, output and output.expanduser(), spread)
    if output is None:
        remedy = "Give -o DIR, or only look at the capture with --check."
        raise InputError("--output", "there is no folder for the results.", remedy)
    with quickly():
        from ..training.run import run_training

    spread.follow(output.expanduser())
    run_training(options, output.expanduser(), watching, spread, resume=resume, overwrite=overwrite)

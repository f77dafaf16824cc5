"""`train-scene`: trains a scene from photos or a video."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ...splat.errors import InputError
from ..console.interruption import deferred_interruption
from ..console.progress import Stages, say
from ..console.tables import print_facts
from ..flags import training
from ..flags.parsing import parse_background, parse_up
from ..flags.spread import MaxResident, PageDir, Spread, Without, Workers
from ..flags.viewer import Host, NoBrowser, Port, ViewerOptions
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
    lpips: training.Lpips = False,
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
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="How to densify: default or mcmc.")
    ] = None,
    config: training.Config = None,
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
    if check and (demo or resume or not capture):
        remedy = "Give CAPTURE, and neither --demo nor --resume."
        raise InputError("--check", "it reads a capture.", remedy)
    if not (demo or capture or resume):
        raise InputError("CAPTURE", "none is given.", "Name a folder or a video, or try --demo.")
    if not viewer and (host is not None or port is not None):
        flag = "--port" if host is None else "--host"
        raise InputError(flag, "it is for the viewer.", f"Add --viewer, or drop {flag}.")
    spread = Spread(workers, max_resident, page_dir, tuple(without or ()))
    watching = ViewerOptions.of(host, port, no_browser) if viewer else None
    options = {
        "demo": demo,
        "preset": preset and preset.value,
        "steps": steps,
        "seconds": time,
        "max_gaussians": max_gaussians,
        "downscale": downscale,
        "sh_degree": sh_degree,
        "hold_out": evaluate,
        "lpips": lpips,
        "seed": seed,
        "background": None if background is None else parse_background(background),
        "up": None if up is None else parse_up(up),
        "start": init,
        "backend": backend,
        "exposure": exposure,
        "refine_poses": refine_poses,
        "antialiased": antialiased,
        "sky": sky,
        "surface": surface,
        "strategy": strategy,
        "config": config,
    }
    if check and capture:
        return _check(capture, output, spread, options)
    if output is None:
        remedy = "Give -o DIR, or only look at the capture with --check."
        raise InputError("--output", "there is no folder for the results.", remedy)
    _train(capture, output, spread, watching, options | {"resume": resume, "overwrite": overwrite})


def _check(capture: Path, output: Path | None, spread: Spread, options: dict[str, Any]) -> None:
    with quickly():
        from ...codec import check_capture

    found = check_capture(capture, output=output, cluster=spread.cluster(None, Path()), **options)
    print_facts(found.facts)
    for note in found.notes:
        print(note.labelled())
    if found.error:
        raise found.error


def _train(
    capture: Path | None,
    output: Path,
    spread: Spread,
    viewer: ViewerOptions | None,
    options: dict[str, Any],
) -> None:
    with quickly():
        from ...codec import SceneRun
        from ..console.training import advising, print_scores, print_verdict, show_steps

    stages, cluster = Stages(), spread.cluster(None, output)
    run = SceneRun(capture, output=output, cluster=cluster, on_progress=stages.count, **options)
    folder = run.folder
    resuming = ["train-scene", "-o", folder.path, "--resume", *spread.flags()]
    resuming += ["--viewer"] if viewer else []
    with stages, run:
        stages.close()
        if run.is_complete:
            say(f"The run is finished, at step {run.trainer.state.step}, and its results are here.")
            say(f"{folder.report} has its verdict. To train on, give a larger --steps or --time.")
            return
        with deferred_interruption() as stop, advising(run, resuming):
            watching = viewer and viewer.watching(run.trainer, folder.scene, run.save, stop)
            with watching or nullcontext() as between_steps:
                show_steps("Training", run.steps(stop=stop), between_steps)
            result = run.finish(stop=stop)
    metrics = result.metrics
    print(f"{folder.scene}: {metrics['gaussians']:,} Gaussians in {metrics['train_seconds']:.1f} s")
    print_scores(folder.pictures, metrics)
    print(f"{folder.report}: the verdict, views, curves and cameras")
    print_verdict(result)

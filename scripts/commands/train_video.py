"""`train-video`: trains a scene for each frame of multi-camera footage."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ... import codec
from ...splat.notes import amount
from ..console.interruption import deferred_interruption
from ..console.progress import say
from ..flags import training
from .importing import prepare_process


def train_video(
    capture: Annotated[
        Path | None,
        Argument(metavar="CAPTURE", help="Poses, and a video or a folder of frames per camera."),
    ] = None,
    *,
    output: Annotated[Path, training.OUTPUT],
    frames: Annotated[
        int | None, Option(metavar="N", help="Stop after N frames.  [default: all]")
    ] = None,
    hold_out: Annotated[
        bool, Option("--eval", help="Hold out the test cameras, and score every frame on those.")
    ] = False,
    lpips: training.Lpips = False,
    preset: training.Preset = None,
    steps: Annotated[int | None, Option(metavar="N", help="Steps for the first frame.")] = None,
    seconds: Annotated[
        float | None, Option("--time", metavar="SECONDS", help="Training time for the first frame.")
    ] = None,
    frame_steps: Annotated[
        int | None, Option(metavar="N", help="Steps for each later frame.")
    ] = None,
    max_gaussians: training.MaxGaussians = None,
    downscale: training.Downscale = None,
    sh_degree: Annotated[
        int | None, Option(metavar="D", help="View-dependent colour, 0 to 3.  [default: 0]")
    ] = None,
    seed: training.Seed = None,
    background: training.Background = None,
    up: training.Up = None,
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="How to densify the first frame: default or mcmc.")
    ] = None,
    config: training.Config = None,
    resume: training.Resume = False,
    overwrite: training.Overwrite = False,
    backend: Annotated[
        str | None, Option(metavar="NAME", help="auto, cpu or cuda.  [default: auto]")
    ] = None,
) -> None:
    """Train a scene for each frame of multi-camera footage."""
    options = training.run_options(locals(), "capture")
    prepare_process("codec.run.video_run")
    from ..console.training import advising, print_scores, print_verdict, show_frames, show_steps

    run = codec.VideoRun(capture, **options)
    folder = run.folder
    resuming = ["train-video", "-o", folder.path, "--resume"]
    with run, deferred_interruption() as stop, advising(run, resuming):
        show_steps("First frame", run.steps(stop=stop))
        show_frames(run.frames(stop=stop), len(run.trainer.footage))
        result = run.finish(stop=stop)
    metrics = result.metrics
    done = amount(metrics["frames"], "frame")
    if not result.verdict:
        say(f"The run is finished, at {done}.\nTo go on, give a larger --frames.")
    summary = f"{done} of {metrics['gaussians']:,} Gaussians in {metrics['train_seconds']:.1f} s"
    print(f"{folder.frames}: {summary}")
    print_scores(folder.pictures, metrics)
    if result.verdict:
        print_verdict(result)

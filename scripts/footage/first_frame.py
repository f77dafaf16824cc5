"""The first frame of a run of `train-video`."""

from dataclasses import replace
from threading import Event

import numpy as np

from ...splat import Capture, Settings
from ...splat.backends.step import Stepper
from ...splat.dynamic.color_calibration import estimate_gains
from ...splat.dynamic.trainer import FirstFrame, fitted_count
from ...splat.train.checkpoint import Checkpoint, write_checkpoint
from ..console.progress import Meter, say
from ..training.progress import describe_progress
from ..training.saving import Saver
from .folder import VideoFolder
from .options import VideoOptions

CHECKPOINT_INTERVAL = 30.0  # seconds: the most that a crash can lose


def settings_of(options: VideoOptions) -> Settings:
    first = options.first
    steps = options.preset.steps if first.steps is None and first.time is None else first.steps
    chosen = {name: first.value(name) for name in ("sh_degree", "seed", "background")}
    return Settings(steps=steps, seconds=first.time, max_gaussians=first.max_gaussians, **chosen)


def prepare_first(
    options: VideoOptions, capture: Capture, stepper: Stepper, start: Checkpoint | None
) -> tuple[FirstFrame, np.ndarray]:
    """And the cameras' gains."""
    settings = settings_of(options)
    count = settings.max_gaussians or fitted_count(capture, settings.steps or options.preset.steps)
    gains = estimate_gains(capture, np.random.default_rng(settings.seed))
    if (gains != 1).any():
        spread = f"{gains.min():.2f} to {gains.max():.2f} times as bright as the median one"
        say(f"note: The cameras record {spread}, and are evened out.")
    return FirstFrame(capture, gains, replace(settings, max_gaussians=count), stepper, start), gains


def saver_of(first: FirstFrame, options: VideoOptions, folder: VideoFolder) -> Saver:
    def write() -> None:
        checkpoint = replace(first.trainer.checkpoint(), command={"options": options.given()})
        write_checkpoint(folder.first_checkpoint, checkpoint)

    return Saver(first.trainer, write, CHECKPOINT_INTERVAL, is_resumed=False)


def train_first(first: FirstFrame, saver: Saver, interrupted: Event) -> None:
    """Until it is finished or interrupted. Either way it leaves a checkpoint."""
    with Meter("First frame") as meter:
        for progress in first.steps():
            if interrupted.is_set():
                break
            meter.show(progress.done, lambda p=progress: describe_progress(p))
            saver.save_if_due()
        try:
            saver.save()
        except OSError as error:
            saver.wait_and_save(error, interrupted)
    for note in first.trainer.notes():
        say(f"note: {note}")

"""The first frame of a run of `train-video`."""

from dataclasses import replace
from threading import Event

from ...splat import Capture, Settings, Trainer
from ...splat.dynamic.trainer import VideoTrainer, fitted_count
from ...splat.train.checkpoint import write_checkpoint
from ..console.progress import Meter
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


def first_settings(options: VideoOptions, capture: Capture) -> Settings:
    settings = settings_of(options)
    count = settings.max_gaussians or fitted_count(capture, settings.steps or options.preset.steps)
    return replace(settings, max_gaussians=count)


def saver_of(first: Trainer, options: VideoOptions, folder: VideoFolder) -> Saver:
    def write() -> None:
        checkpoint = replace(first.checkpoint(), command={"options": options.given()})
        write_checkpoint(folder.first_checkpoint, checkpoint)

    return Saver(first, write, CHECKPOINT_INTERVAL, is_resumed=False)


def train_first(first: VideoTrainer, saver: Saver, interrupted: Event) -> None:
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

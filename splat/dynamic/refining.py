"""Ordinary training, of the Gaussians that are awake, in the windows where they show."""

from collections.abc import Iterator
from itertools import islice
from statistics import fmean

from ..backends.parameters import Parameters
from ..backends.step import Step, Target
from ..train.hyperparameters import SSIM_WEIGHT
from . import hyperparameters
from .relocate import split
from .windows import Shot
from .workshop import Workshop


def refine(
    workshop: Workshop, awake: Parameters, shots: Iterator[Shot], steps: int, splits: int
) -> tuple[Parameters, float]:
    """A step is one camera. Returns the table, up to `splits` longer, and the last steps' loss."""
    stages, split_at, losses = workshop.stages, int(steps * hyperparameters.SPLIT_AT), []
    for index, shot in enumerate(islice(shots, steps)):
        if splits and index == split_at:
            awake = split(awake, splits)
        share = hyperparameters.FINAL_SHARE ** (index / steps)
        rates = hyperparameters.RATES.scaled(share)
        how = workshop.background, workshop.options, awake.sh_degree, SSIM_WEIGHT, rates
        whole = shot.sighting.view.camera
        for view, still in shot.windows:
            camera = view.camera
            step = Step(Target(view, camera), *how, statistics=bool(splits) and index < split_at)
            drawing = still.with_awake(stages.kernels, workshop.project(awake, camera))
            loss, v_image = stages.loss(drawing.image, step)
            # The loss is a mean, and a pixel should count alike in a window of any size.
            area = camera.width * camera.height / (whole.width * whole.height)
            sums = drawing.backward(v_image.mul_(area), moments=True, absgrad=step.statistics)
            stages.update(awake, step, sums)
            losses.append((loss, area))
    return awake, fmean(*zip(*losses[len(losses) * 3 // 4 :], strict=True))

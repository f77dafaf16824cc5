"""The first frame: the ordinary trainer, on cameras that were made to agree."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..backends.step import Stepper
from ..datasets.capture import Capture
from ..train import hyperparameters as first_recipe
from ..train.checkpoint import Checkpoint
from ..train.model import OneDevice
from ..train.settings import Settings
from ..train.trainer import Progress, Trainer
from . import hyperparameters
from .color_calibration import color_corrected
from .dome import DomeConstraint

DOME_EVERY = 5  # steps: the wall creeps by less than a lens's width in so many


def fitted_count(capture: Capture, steps: int) -> int:
    """How many Gaussians the scenes have, spares included, unless the user says."""
    pixels = [view.camera.width * view.camera.height for view in capture.training_views]
    trainable = hyperparameters.GAUSSIANS_FACTOR * math.sqrt(steps * sum(pixels) / len(pixels))
    resolved = sum(pixels) / first_recipe.PIXELS_PER_GAUSSIAN
    return round(max(min(trainable, resolved), first_recipe.MIN_GAUSSIANS))


class FirstFrame:
    """Leaves room for the spares in `settings.max_gaussians`. `gains` are `estimate_gains`'s."""

    def __init__(
        self,
        capture: Capture,
        gains: np.ndarray,
        settings: Settings,
        stepper: Stepper,
        start: Checkpoint | None = None,
    ) -> None:
        count = settings.max_gaussians
        assert count is not None
        self._spares = int(count * hyperparameters.SPARE_SHARE)
        # Later frames must see through the cameras that this one was fitted to, so none is altered.
        settings = replace(
            settings, max_gaussians=count - self._spares, exposure=False, refine_poses=False
        )
        views = tuple(map(color_corrected, capture.training_views, gains))
        self._model = OneDevice(stepper)
        self._dome = DomeConstraint.of([view.camera for view in views], capture.up)
        self.trainer = Trainer(replace(capture, views=views), settings, start, model=self._model)

    @property
    def spares(self) -> int:
        """Fewer, if the scene has not grown to its limit."""
        share = hyperparameters.SPARE_SHARE / (1 - hyperparameters.SPARE_SHARE)
        return min(self._spares, math.ceil(len(self._model) * share))

    def steps(self) -> Iterator[Progress]:
        trainer = self.trainer
        for progress in trainer.steps():
            if self._dome and (progress.step % DOME_EVERY == 1 or trainer.finished):
                trainer.checkpoint()  # waits for the steps that are static_layers running
                self._dome.apply(self._model.table())
            yield progress

"""A training run as a source. It draws between steps, where the run's clock is stopped."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event

import numpy as np

from ...codec.cameras_json import NamedCamera
from ...codec.ply import write_in_pieces
from ...splat.backends.losses.photometric import mask_weights, photo_over
from ...splat.datasets.capture import View
from ...splat.io.memory import runs_out_of_memory
from ...splat.rendering.evaluation import decibels
from ...splat.rendering.framing import frame_scene
from ...splat.rendering.renderer import Renderer
from ...splat.train.trainer import Progress, Trainer
from .curve import Curve
from .page import Page
from .saving import write_new
from .source import Panel
from .studio import Studio
from .training_panel import LIGHT_SHARE, TrainingPanel

# Of the training time, for all that the pages ask for. Their messages take some more besides.
MOVING_SHARE = 0.07
SAVED_UP_SECONDS = 1.5  # the most of that share that can be spent at once
UNWATCHED_SHARE = 0.005  # keeps the PSNR plot going for a page that comes later
SHORTEST_REFRESH = 0.2  # seconds between copies of the scene
ABANDONED_SECONDS = 5.0  # a pause outlasts a reload of the page, but not its closing
FAREWELL_SECONDS = 1.0  # for the last picture to arrive
POLL_SECONDS = 0.1
SCORED_PIXELS = 50_000  # of a photo: enough for a tenth of a decibel


class LiveRun:
    def __init__(
        self,
        trainer: Trainer,
        file: Path,
        save_checkpoint: Callable[[], object],
        say: Callable[[str], None],
    ) -> None:
        """`file` is where the scene will be written."""
        self._trainer, self._save_checkpoint, self._say = trainer, save_checkpoint, say
        capture = trainer.capture
        self.title, self.file = file.absolute().parent.name, file
        self.cameras: Sequence[NamedCamera] = [
            NamedCamera(view.name, view.camera, view.path, view.held_out) for view in capture.views
        ]
        self.renderer = self._trainer.renderer()
        self.framing = frame_scene(self.renderer.scene, [view.camera for view in capture.views])
        self.scored_view = (capture.held_out_views or capture.views)[0]
        self.losses, self.scores = Curve(), Curve()
        self.progress: Progress | None = None
        self.paused = self.ended = self.playing = False
        self.refresh_share = LIGHT_SHARE
        self._refreshed_at, self._refresh_cost = -math.inf, 0.0
        self._credit, self._left_at = 0.0, time.monotonic()

    @property
    def busy(self) -> bool:
        return not (self.paused or self.ended)

    def photo(self, index: int) -> np.ndarray:
        return self._trainer.capture.views[index].pixels

    def panels(self, page: Page) -> Sequence[Panel]:
        return [TrainingPanel(page, self)]

    def between_steps(self, progress: Progress, studio: Studio, interrupted: Event) -> None:
        """Returns at once, unless something is due and affordable, or the run is paused."""
        began = time.monotonic()
        self.progress = progress
        self.losses.add(progress.step, progress.loss)
        self._credit = min(self._credit + MOVING_SHARE * (began - self._left_at), SAVED_UP_SECONDS)
        share = self.refresh_share if studio.watched else UNWATCHED_SHARE
        if began > self._refreshed_at + max(SHORTEST_REFRESH, self._refresh_cost / share):
            self._refresh(studio)
            self._refreshed_at = time.monotonic()
            self._refresh_cost = self._refreshed_at - began
        elif self._credit > 0 and studio.due_at <= began:
            studio.serve()
            self._credit -= time.monotonic() - began
        if self.paused:
            self._hold(studio, interrupted)
        self._left_at = time.monotonic()

    def end(self, studio: Studio) -> None:
        """Leaves the open pages with the last picture."""
        self.ended = True
        if studio.watched:
            self._refresh(studio)
            studio.settle(FAREWELL_SECONDS)

    def save_now(self) -> Path:
        self._save_checkpoint()
        scene, ending = self._trainer.scene_in_pieces(), f"step-{self._trainer.state.step}.ply"
        return write_new(self.file, ending, lambda path: write_in_pieces(path, scene))

    def _hold(self, studio: Studio, interrupted: Event) -> None:
        self._say(f"Paused from the viewer, at step {self._trainer.state.step}.")
        self._refresh(studio)
        watched_at = time.monotonic()
        while self.paused and not interrupted.is_set():
            studio.serve(POLL_SECONDS)
            if studio.watched:
                watched_at = time.monotonic()
            elif time.monotonic() > watched_at + ABANDONED_SECONDS:
                self._say("Going on, because the viewer's last page has closed.")
                self.paused = False

    def _refresh(self, studio: Studio) -> None:
        def copy_and_score() -> None:
            self.renderer = self._trainer.renderer()
            self.scores.add(self._trainer.state.step, _psnr(self.renderer, self.scored_view))

        runs_out_of_memory(copy_and_score)  # then the pages keep the older copy
        studio.refresh()
        studio.serve()


def _psnr(renderer: Renderer, view: View) -> float:
    step = max(1, math.isqrt(view.camera.width * view.camera.height // SCORED_PIXELS))
    drawn = renderer.draw(view.camera).color[::step, ::step].clamp(0, 1).cpu()
    photo = photo_over(view.pixels[::step, ::step], renderer.scene.background)
    weights = mask_weights(None if view.mask is None else view.mask[::step, ::step], photo)
    error = ((drawn - photo).square() * weights).mean() / weights.mean().clamp_min(1e-12)
    return decibels(error.item())

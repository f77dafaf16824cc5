"""The training loop. It knows no files and no screen: it yields to whoever drives it."""

import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...raster.records import Options
from ..backends.backend import Backend
from ..backends.cpu.backend import one_torch_thread
from ..backends.losses.custom import checked_losses
from ..backends.parameters import Parameters
from ..backends.registry import get_backend
from ..backends.step import Loss, Step
from ..backends.targets import target_of
from ..datasets.capture import (
    Capture,
    View,
    is_from_other_loader,
    same_views,
    validate_capture,
    views_digest,
)
from ..datasets.consistency.initial_scene import INITIAL_SCENE, align_to_capture
from ..errors import InputError
from ..gaussians import Gaussians
from ..io.memory import runs_out_of_memory
from ..rendering.renderer import Renderer
from ..scene import InPieces, Pieces
from . import hyperparameters
from .camera_opt.optimizer import CameraOptimizer
from .checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from .init.points import first_table, near_plane, seed_scene
from .init.sky import under_sky
from .model import Model, OneDevice
from .resume import shows_views
from .schedule import Schedule, TrainState
from .settings import MAX_GAUSSIANS, Settings

_HOST = torch.device("cpu")
LOSS_SMOOTHING = 0.98
KEPT_WHEN_FULL = 0.8  # of the Gaussians, each time that a step runs out of memory
LEAST_KEPT = 0.25  # of the first count: below this, the photos are what does not fit
# Random numbers are a function of the seed, a stream and a counter, so there is no state to save.
_SEEDS, _VIEW_ORDER, _BACKGROUNDS = range(3)


@dataclass(frozen=True)
class Progress:
    step: int  # steps finished
    done: float  # the estimated share of the time, 0 to 1
    seconds: float
    loss: float  # smoothed
    gaussians: int

    @property
    def seconds_left(self) -> float:
        return self.seconds * (1 - self.done) / self.done


class Trainer:
    """Trains `capture`, from its seed points, from a scene, or from where a checkpoint left off.

    docs/api.md lists what is promised. The rest serves the commands, and may change.
    """

    def __init__(
        self,
        capture: Capture,
        settings: Settings,
        start: InPieces[Gaussians] | Checkpoint | str | PathLike[str] | None = None,
        *,
        backend: str | Backend = "auto",
        losses: Iterable[Loss] = (),
        model: Model | None = None,
    ) -> None:
        """The Gaussians live with `model`, or else on the one device of `backend`."""
        began = time.perf_counter()
        validate_capture(capture)
        if isinstance(start, str | PathLike):
            start = read_checkpoint(start)
        self.capture, self.settings, self._losses = capture, settings, checked_losses(losses)
        self.model: Model = (
            OneDevice(get_backend(backend, training=True)) if model is None else model
        )
        if settings.surface and not self.model.trains_surfaces:
            remedy = "Leave out --workers and --max-resident, and do not use torchrun."
            raise InputError("--surface", "it needs the whole scene on one device.", remedy)
        self._views = capture.training_views
        self._schedule = Schedule(settings, self._views, self.model.pixels_per_second)
        self._digest = views_digest(self._views, channels=True)
        self._order: tuple[int, Sequence[int]] = -1, []
        # A camera that is the same object from pass to pass is converted for the kernels once.
        self._target_of = functools.lru_cache(len(self._views))(target_of)
        self.camera_optimizer = CameraOptimizer(self._views, settings)
        self._placing_notes: list[str] = []
        self._is_reread = False  # whether it resumes on views other than those that it began on
        if isinstance(start, Checkpoint):
            self._resume(start)
            return
        with one_torch_thread():
            scene, sky_count = self._first_scene(start)
            tables = Pieces(len(scene), lambda: map(self._table_of, scene.pieces()))
            self.model.fill(tables, settings.max_gaussians or MAX_GAUSSIANS)
        first = next(scene.pieces()).moved_to(capture.origin)
        self._antialiased = (
            first.antialiased if settings.antialiased is None else settings.antialiased
        )
        near = near_plane(first, [view.camera for view in self._views])
        setup = time.perf_counter() - began
        self.state = TrainState(len(self.model), near, setup, seconds=setup, sky_count=sky_count)

    @property
    def finished(self) -> bool:
        return self.state.step > 0 and self._schedule.at(self.state) >= 1

    def steps(self) -> Iterator[Progress]:
        """Trains until the budget is spent. The clock stops while the caller holds the loop."""
        state = self.state
        while not self.finished:
            began = time.perf_counter()
            self._surviving(self._step)
            if self._schedule.refinement_due(state):
                self._refine()
            state.seconds += time.perf_counter() - began
            if self.finished:
                self._settle()
                self.model.release()  # saving and scoring need the room
            if not state.step:  # the first ran out of memory, and is tried again
                continue
            done = self._schedule.time_share(state)
            yield Progress(state.step, done, state.seconds, state.loss, len(self.model))

    def scene(self) -> Gaussians:
        """A copy of the Gaussians as they are now, on the CPU, in the capture's coordinates."""
        table = Parameters.joined([piece.to(_HOST) for piece in self._settled_table().pieces()])
        return replace(table.gaussians(), **self._details())

    def scene_in_pieces(self) -> Pieces[Gaussians]:
        """Like `scene`, without ever holding it all. Read it before the next step."""
        table, details = self._settled_table(), self._details()
        return Pieces(
            len(table),
            lambda: (replace(p.to(_HOST).gaussians(), **details) for p in table.pieces()),
        )

    def views(self) -> tuple[View, ...]:
        """The capture's, with the poses that the scene now fits. Held-out ones are as given."""
        return tuple(map(self.camera_optimizer.corrected, self.capture.views))

    def renderer(self) -> Renderer:
        """Of the scene as it is now, where it is being trained."""
        self._settle()
        return self.model.renderer(self._details(), self.state.near_plane)

    def save(self, path: str | PathLike[str], *, command: dict[str, Any] | None = None) -> None:
        """Writes a checkpoint of the whole run, replacing any file at `path` atomically.

        `command` is a JSON record that is stored for the program that drives the trainer.
        """
        checkpoint = replace(self.checkpoint(), command=command or {})
        write = functools.partial(write_checkpoint, Path(path), checkpoint)
        if runs_out_of_memory(write):
            self.model.release()
            write()

    def checkpoint(self) -> Checkpoint:
        """Shares the live table: write it before the next step."""
        table, state = self._settled_table(), copy(self.state)
        run = self.settings, state, table, self._digest, self._antialiased
        return Checkpoint(*run, photos=self.camera_optimizer.saved())

    def notes(self) -> list[str]:
        """What was made up for, and what went wrong but did not stop the run."""
        notes = [*self._placing_notes, *self.camera_optimizer.notes()]
        if self._is_reread:
            notes.append(
                "The run began in a version that made other views of this capture, and went on"
                " with these. Scores from before and after do not compare."
            )
        if count := self.state.sky_count:
            notes.append(f"The photos show sky, so it began as a far dome of {count:,} Gaussians.")
        if count := self.state.rejected:
            notes.append(f"Skipped {count:,} updates of Gaussians whose gradient was not finite.")
        if limit := self.state.memory_limit:
            notes.append(f"Memory ran out, so growth stopped at {limit:,} Gaussians.")
        return notes

    def _resume(self, start: Checkpoint) -> None:
        folder = self._views[0].path.parent
        self._is_reread = not same_views(start.capture, self._digest)
        if self._is_reread and not is_from_other_loader(start.capture):
            cause = "its photos or cameras are not those that the checkpoint was trained on."
            raise InputError(folder, cause, "Resume with the original capture, or start a new run.")
        if (degree := start.settings.sh_degree) != self.settings.sh_degree:
            cause = f"its colours are of SH degree {degree}, not {self.settings.sh_degree}."
            raise InputError("the checkpoint", cause, "Keep the degree, or start a new run.")
        self.model.fill(start.parameters)
        self.state = copy(start.state)
        self._antialiased = start.antialiased
        # Corrections are by place in the list of views. For another list, they are learnt anew.
        if not self._is_reread or start.photos is None or len(start.photos) == len(self._views):
            self.camera_optimizer.restore(start.photos)
        if self._is_reread and self.state.loss:  # without a loss, it has learnt nothing yet
            renderer = self.model.renderer(self._details(), self.state.near_plane)
            views = [*map(self.camera_optimizer.corrected, self._views)]
            if not shows_views(renderer, views, self.state.loss):
                raise InputError(
                    folder,
                    "its photos or cameras are not those that the checkpoint was trained on:"
                    " the saved scene does not show them.",
                    "Resume with the original capture. If this is it, the run learnt from wrong"
                    " poses, which are repaired in a new one.",
                )

    def _details(self) -> dict[str, Any]:
        return {
            "origin": self.capture.origin,
            "up": self.capture.up,
            "home": self._views[0].camera,
            "antialiased": self._antialiased,
            "background": self.settings.background,
        }

    def _table_of(self, piece: Gaussians) -> Parameters:
        return first_table(piece.moved_to(self.capture.origin), self.settings.sh_degree)

    def _settled_table(self) -> InPieces[Parameters]:
        self._settle()
        return self.model.table()

    def _settle(self) -> None:
        """Waits for the steps that are still running."""
        began = time.perf_counter()
        self._surviving(lambda: self._take_outcomes(wait=True))
        self.state.seconds += time.perf_counter() - began

    def _first_scene(self, given: InPieces[Gaussians] | None) -> tuple[InPieces[Gaussians], int]:
        """And how many of its Gaussians were added for the sky."""
        sky, count = self.settings.sky, self._schedule.seed_count()
        dome = round(count * hyperparameters.SKY_SHARE)
        if given is not None:
            if not len(given):
                raise InputError(INITIAL_SCENE, "it is empty.", "Give one with Gaussians.")
            given = align_to_capture(self.capture, given, self._placing_notes)
            return under_sky(given, self.capture, self.settings, dome) if sky else (given, 0)
        scene = seed_scene(self.capture, count, self._random(_SEEDS))
        if not len(scene):
            cause = "there are no seed points, and every photo is masked or transparent."
            raise InputError(self._views[0].path.parent, cause, "Check the masks and the alpha.")
        return (scene, 0) if sky is False else under_sky(scene, self.capture, self.settings, dome)

    def _step(self) -> None:
        state, schedule = self.state, self._schedule
        cameras, done = self.camera_optimizer, schedule.at(state)
        view = self._views[self._view_index()]
        target = cameras.aimed(self._target_of(view, schedule.shrink(state)))
        background = self.settings.background
        if target.view.pixels.shape[2] == 4:  # only true transparency looks right over every colour
            red, green, blue = self._random(_BACKGROUNDS, state.step).random(3).tolist()
            background = red, green, blue
        step = Step(
            target,
            background,
            Options(state.near_plane, antialiased=self._antialiased),
            schedule.sh_degree(state),
            hyperparameters.SSIM_WEIGHT,
            schedule.rates(state),
            statistics=schedule.refining(state),
            gain=cameras.gain(view),
            measure=cameras.measuring(state.step, done),
            surface=schedule.surface(state, len(self.model)),
        )
        self.model.start(step, self._losses)
        state.step += 1
        self._take_outcomes(wait=False)
        if state.step % cameras.period == 0:
            cameras.learn(state.step, done)

    def _take_outcomes(self, wait: bool) -> None:
        state = self.state
        for outcome in self.model.outcomes(wait):
            state.rejected += outcome.rejected
            self.camera_optimizer.record(outcome)
            if math.isfinite(loss := outcome.loss + outcome.custom_loss):
                state.loss = loss + ((state.loss or loss) - loss) * LOSS_SMOOTHING

    def _refine(self) -> None:
        state = self.state
        self._surviving(lambda: self._take_outcomes(wait=True))
        count, fade = self._schedule.count(state), self._schedule.fade(state)
        state.densified_step, state.densified_seconds = state.step, state.seconds
        with one_torch_thread():
            if runs_out_of_memory(lambda: self.model.refine(count, fade)):
                state.memory_limit = len(self.model)

    def _surviving(self, work: Callable[[], None]) -> None:
        """If the step itself no longer fits, the faintest Gaussians make room for the next."""
        if not runs_out_of_memory(work):
            return
        self.model.release()
        count = int(len(self.model) * KEPT_WHEN_FULL)
        if count < self.state.first_count * LEAST_KEPT:
            raise MemoryError("there is too little memory for one training step")
        self.model.keep_most_opaque(count)
        self.state.memory_limit = count

    def _view_index(self) -> int:
        epoch, place = divmod(self.state.step, len(self._views))
        if self._order[0] != epoch:
            shuffled = self._random(_VIEW_ORDER, epoch).permutation(len(self._views))
            self._order = epoch, shuffled.tolist()
        return self._order[1][place]

    def _random(self, stream: int, counter: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream, counter])

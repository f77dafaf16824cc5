"""The training loop. It knows no files and no screen: it yields to whoever drives it."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from ...raster.records import Options
from ..captures.capture import Capture, View
from ..errors import InputError
from ..gaussians import Gaussians
from . import recipe
from .checkpoint import Checkpoint
from .growth import most_opaque, refined
from .memory import runs_out_of_memory
from .position import Position
from .schedule import Schedule
from .seeds import first_table, near_plane, seed_scene
from .settings import Settings
from .step import Step, Stepper
from .steppers import make_stepper
from .table import Table
from .targets import target_of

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
    """Trains `capture`, from its seed points, from a scene, or from where a checkpoint left off."""

    def __init__(
        self,
        capture: Capture,
        settings: Settings,
        start: Gaussians | Checkpoint | None = None,
        *,
        stepper: Stepper | None = None,
    ) -> None:
        began = time.perf_counter()
        self.capture, self.settings, self.stepper = capture, settings, stepper or make_stepper()
        self._views = capture.training_views
        self._schedule = Schedule(settings, self._views, self.stepper.pixels_per_second)
        self._digest = _digest(self._views)
        self._order: tuple[int, Sequence[int]] = -1, []
        if isinstance(start, Checkpoint):
            if start.capture != self._digest:
                cause = "its photos or cameras are not those that the checkpoint was trained on."
                remedy = "Resume with the original capture, or start a new run."
                raise InputError(self._views[0].path.parent, cause, remedy)
            self._table = start.table.copy().to(self.stepper.device)
            self.position = replace(start.position)
            self._antialiased = start.antialiased
            return
        with _one_torch_thread():
            scene = self._first_scene(start)
            table = first_table(scene, settings.sh_degree, settings.max_gaussians)
        self._table = table.to(self.stepper.device)
        self._antialiased = scene.antialiased
        near = near_plane(scene, [view.camera for view in self._views])
        setup = time.perf_counter() - began
        self.position = Position(len(self._table), near, setup, seconds=setup)

    @property
    def finished(self) -> bool:
        return self.position.step > 0 and self._schedule.at(self.position) >= 1

    def steps(self) -> Iterator[Progress]:
        """Trains until the budget is spent. The clock stops while the caller holds the loop."""
        position = self.position
        while not self.finished:
            began = time.perf_counter()
            self._surviving(self._step)
            if self._schedule.refinement_due(position):
                self._refine()
            position.seconds += time.perf_counter() - began
            if self.finished:
                self._settle()
                self.stepper.release()  # saving and scoring need the room
            if not position.step:  # the first ran out of memory, and is tried again
                continue
            done = self._schedule.time_share(position)
            yield Progress(position.step, done, position.seconds, position.loss, len(self._table))

    def scene(self) -> Gaussians:
        """A copy of the Gaussians as they are now, on the CPU, in the capture's coordinates."""
        return self._copy_on(torch.device("cpu"))

    def snapshot(self) -> Gaussians:
        """Like `scene`, but on the device that trains, which is quicker for drawing it there."""
        return self._copy_on(self.stepper.device)

    def _copy_on(self, device: torch.device) -> Gaussians:
        self._settle()
        return replace(
            self._table.to(device).gaussians(),
            origin=self.capture.origin,
            up=self.capture.up,
            home=self._views[0].camera,
            antialiased=self._antialiased,
            background=self.settings.background,
        )

    def checkpoint(self) -> Checkpoint:
        """Shares the live table: write it before the next step."""
        self._settle()
        position = replace(self.position)
        return Checkpoint(self.settings, position, self._table, self._digest, self._antialiased)

    def notes(self) -> list[str]:
        """What went wrong but did not stop the run."""
        notes = []
        if count := self.position.rejected:
            notes.append(f"Skipped {count:,} updates of Gaussians whose gradient was not finite.")
        if limit := self.position.memory_limit:
            notes.append(f"Memory ran out, so growth stopped at {limit:,} Gaussians.")
        return notes

    def _settle(self) -> None:
        """Waits for the steps that are still running."""
        began = time.perf_counter()
        self._surviving(lambda: self._take_outcomes(wait=True))
        self.position.seconds += time.perf_counter() - began

    def _first_scene(self, given: Gaussians | None) -> Gaussians:
        if given is not None:
            if not len(given):
                raise InputError("the first scene", "it is empty.", "Give one with Gaussians.")
            return given.moved_to(self.capture.origin)
        scene = seed_scene(self.capture, self._schedule.seed_count(), self._random(_SEEDS))
        if not len(scene):
            cause = "there are no seed points, and every photo is masked or transparent."
            raise InputError(self._views[0].path.parent, cause, "Check the masks and the alpha.")
        return scene

    def _step(self) -> None:
        position, schedule = self.position, self._schedule
        target = target_of(self._views[self._view_index()], schedule.shrink(position))
        background = self.settings.background
        if target.view.pixels.shape[2] == 4:  # only true transparency looks right over every colour
            red, green, blue = self._random(_BACKGROUNDS, position.step).random(3).tolist()
            background = red, green, blue
        step = Step(
            target,
            background,
            Options(position.near_plane, antialiased=self._antialiased),
            schedule.sh_degree(position),
            recipe.SSIM_WEIGHT,
            schedule.rates(position),
            statistics=schedule.refining(position),
        )
        self.stepper.start(self._table, step)
        position.step += 1
        self._take_outcomes(wait=False)

    def _take_outcomes(self, wait: bool) -> None:
        position = self.position
        for outcome in self.stepper.outcomes(wait):
            position.rejected += outcome.rejected
            if math.isfinite(outcome.loss):
                before = position.loss or outcome.loss
                position.loss = outcome.loss + (before - outcome.loss) * LOSS_SMOOTHING

    def _refine(self) -> None:
        position = self.position
        self._surviving(lambda: self._take_outcomes(wait=True))
        count, fade = self._schedule.count(position), self._schedule.fade(position)
        position.refined_step, position.refined_seconds = position.step, position.seconds
        with _one_torch_thread():
            if runs_out_of_memory(lambda: self._replace_table(refined(self._table, count, fade))):
                position.memory_limit = len(self._table)

    def _replace_table(self, table: Table) -> None:
        self._table = table

    def _surviving(self, work: Callable[[], None]) -> None:
        """If the step itself no longer fits, the faintest Gaussians make room for the next."""
        if not runs_out_of_memory(work):
            return
        self.stepper.release()
        count = int(len(self._table) * KEPT_WHEN_FULL)
        if count < self.position.first_count * LEAST_KEPT:
            raise MemoryError("there is too little memory for one training step")
        self._table = self._table.to(torch.device("cpu"))  # two tables would not fit on a card
        self._table = most_opaque(self._table, count).to(self.stepper.device)
        self.position.memory_limit = count

    def _view_index(self) -> int:
        epoch, place = divmod(self.position.step, len(self._views))
        if self._order[0] != epoch:
            shuffled = self._random(_VIEW_ORDER, epoch).permutation(len(self._views))
            self._order = epoch, shuffled.tolist()
        return self._order[1][place]

    def _random(self, stream: int, counter: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.settings.seed, stream, counter])


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """torch rounds differently at the seams between threads, and its idle threads spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _digest(views: Sequence[View]) -> str:
    """Of names, sizes and poses. Pixels are left out: JPEG decoders differ in the last bit."""
    digest = hashlib.sha256()
    for view in views:
        digest.update(f"{view.name!a} {view.pixels.shape}".encode())
        pose = view.camera.world_to_camera.round(6) + 0.0  # no negative zero
        digest.update(pose.astype("<f4").tobytes())
    return digest.hexdigest()

"""Fits the recipe to the budget: what is trained, how fast and how large, at any point of a run."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from ..backends.step import LearningRates, SurfaceWeights
from ..datasets.capture import View
from ..io.run_file import Measure
from . import hyperparameters
from .settings import Settings

MEASURED_AFTER = 0.05  # progress from which a timed run's own pace predicts its steps


# These limits are checked when a checkpoint is read.
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 62)]
_Size = Annotated[int, msgspec.Meta(ge=1, le=1 << 62)]


class TrainState(msgspec.Struct):
    """How far a run has come. Checkpoints store these fields, two of them under older names."""

    first_count: _Size  # Gaussians at the start
    near_plane: Measure
    setup_seconds: Measure  # spent on initialization; part of `seconds`
    step: _Count = 0
    seconds: Measure = 0.0  # spent training, not counting the time that the caller held the loop
    densified_step: _Count = msgspec.field(default=0, name="refined_step")  # the last time
    densified_seconds: Measure = msgspec.field(default=0.0, name="refined_seconds")
    loss: Measure = 0.0  # smoothed
    rejected: _Count = 0  # updates skipped because a gradient was not finite
    memory_limit: _Size | None = None  # the count at which memory ran out, if it did
    sky_count: _Count = 0  # Gaussians in the sky dome, at the start


class Schedule:
    def __init__(self, settings: Settings, views: Sequence[View], pixels_per_second: float) -> None:
        """`pixels_per_second` is a rough speed, which a timed run uses until it knows its own."""
        self._settings, self._photos = settings, len(views)
        self._ampleness = min(len(views) / hyperparameters.AMPLE_PHOTOS, 1)
        self._total_pixels = sum(view.camera.width * view.camera.height for view in views)
        self._pixels = self._total_pixels / len(views)
        longest = max(max(view.camera.width, view.camera.height) for view in views)
        self._levels = max(0, round(2 * math.log2(longest / hyperparameters.COARSEST_SIDE)))
        timed_steps = (settings.seconds or math.inf) * pixels_per_second / self._pixels
        self._guessed_steps = min(settings.steps or math.inf, timed_steps)
        # Steps cost more as the ramp climbs. This maps progress to the share of the time spent.
        ramp = [hyperparameters.FULL_SIZE_AT * i / self._levels for i in range(self._levels)]
        self._marks = np.array([*ramp, hyperparameters.FULL_SIZE_AT, 1] if ramp else [0, 1])
        exponent = (
            hyperparameters.TIME_SHARE_EXPONENT
            if settings.seconds
            else hyperparameters.STEP_COST_EXPONENT
        )
        costs = (2 ** (np.arange(self._levels, -1, -1) / 2)) ** -exponent
        times = np.cumsum([0, *(np.diff(self._marks) * costs)])
        self._times = times / times[-1]
        self._progress = functools.lru_cache(4)(self._find_progress)  # a step asks a dozen times

    def at(self, state: TrainState) -> float:
        """Progress, 0 to 1: about the share of the steps taken, however the budget is given."""
        return self._progress(state.step, state.seconds, state.setup_seconds)

    def _find_progress(self, step: int, seconds: float, setup_seconds: float) -> float:
        budget = self._settings
        if step >= (budget.steps or math.inf) or seconds >= (budget.seconds or math.inf):
            return 1.0
        by_steps = step / (budget.steps or math.inf)
        if not budget.seconds or seconds <= setup_seconds:
            return by_steps
        spent = (seconds - setup_seconds) / (budget.seconds - setup_seconds)
        return max(by_steps, float(np.interp(spent, self._times, self._marks)))

    def time_share(self, state: TrainState) -> float:
        """How much of the run's time has gone, 0 to 1."""
        share = float(np.interp(self.at(state), self._marks, self._times))
        return min(max(share, state.seconds / (self._settings.seconds or math.inf)), 1)

    def shrink(self, state: TrainState) -> float:
        """What the photos' sides are divided by."""
        return self._shrink(self.at(state))

    def sh_degree(self, state: TrainState) -> int:
        return min(self._settings.sh_degree, int(self.at(state) / hyperparameters.SH_BAND_EVERY))

    def rates(self, state: TrainState) -> LearningRates:
        done = self.at(state)
        steps = max(self._expected_steps(state), 1)
        length = max(steps / hyperparameters.REFERENCE_STEPS, 1)
        scale = length**-hyperparameters.RATE_EXPONENT
        sh_scale = min(scale, math.sqrt(hyperparameters.HIGHER_SH_PASSES * self._photos / steps))
        cooled = min((1 - done) / hyperparameters.COOLING_SHARE, 1)
        decay = hyperparameters.FINAL_SHARE ** (done * done) * cooled
        share = scale * decay
        calm = hyperparameters.SURFACE_MEAN_SHARE if self._settings.surface else 1
        return LearningRates(
            mean=hyperparameters.MEAN_RATE
            * scale
            * hyperparameters.FINAL_MEAN_SHARE**done
            * cooled
            * calm,
            quat=hyperparameters.QUAT_RATE * share,
            log_scale=hyperparameters.LOG_SCALE_RATE * share,
            logit=hyperparameters.LOGIT_RATE * share,
            color=hyperparameters.COLOR_RATE * share,
            higher_sh=hyperparameters.HIGHER_SH_RATE * sh_scale * decay,
            beta1=hyperparameters.BETA1,
            beta2=hyperparameters.BETA2,
            size_exponent=hyperparameters.SIZE_EXPONENT,
            shrink=hyperparameters.SHRINK_DRIFT * self._ampleness / length,
        )

    def surface(self, state: TrainState, count: int) -> SurfaceWeights | None:
        """For a scene of `count` Gaussians."""
        if not self._settings.surface:
            return None
        share = min(
            max((self.at(state) - hyperparameters.SURFACE_FROM) / hyperparameters.SURFACE_RAMP, 0),
            1,
        )
        spacing = math.sqrt(self._pixels / count) / self.shrink(state)
        return SurfaceWeights(
            spread=hyperparameters.SPREAD_WEIGHT * share,
            tolerance=hyperparameters.SPREAD_TOLERANCE,
            edge=hyperparameters.EDGE_SPREAD,
            normal=hyperparameters.NORMAL_WEIGHT * share,
            solid=hyperparameters.SOLID_WEIGHT * share,
            flatten=hyperparameters.FLATTEN,
            shrink=hyperparameters.SHRINK,
            widest=max(hyperparameters.WIDEST_PIXELS, hyperparameters.WIDEST_SPACINGS * spacing),
            harden=hyperparameters.HARDEN,
        )

    def refining(self, state: TrainState) -> bool:
        return self.at(state) < hyperparameters.REFINE_UNTIL

    def refinement_due(self, state: TrainState) -> bool:
        since = self.at(state) - self._progress(
            state.densified_step, state.densified_seconds, state.setup_seconds
        )
        return (
            self.refining(state)
            and since >= hyperparameters.REFINE_UNTIL / hyperparameters.MAX_REFINEMENTS
            and state.step - state.densified_step >= hyperparameters.MIN_REFINE_STEPS
        )

    def fade(self, state: TrainState) -> float:
        """The opacity that a refinement takes away."""
        passes = (state.step - state.densified_step) / self._photos
        scarce, ample = hyperparameters.SCARCE_FADE_PER_PASS, hyperparameters.FADE_PER_PASS
        return min((scarce + (ample - scarce) * self._ampleness) * passes, hyperparameters.MAX_FADE)

    def seed_count(self) -> int:
        return max(1, int(hyperparameters.SEED_SHARE * self._final_count(self._guessed_steps)))

    def count(self, state: TrainState) -> int:
        """How many Gaussians there should be."""
        final = max(self._final_count(self._expected_steps(state)), state.first_count)
        done = self.at(state)
        last_chance = (
            done * (1 + hyperparameters.MIN_REFINE_STEPS / state.step)
            >= hyperparameters.REFINE_UNTIL
        )
        grown = 1 if last_chance else min(done / hyperparameters.FULL_COUNT_AT, 1)
        count = round(state.first_count + (final - state.first_count) * grown)
        resolved = self._resolved_count(self._shrink(done))
        if not (self._settings.max_gaussians and last_chance):
            count = min(count, max(resolved, state.first_count))
        return min(count, state.memory_limit or count)

    def _shrink(self, done: float) -> float:
        return 2 ** (
            max(0, math.ceil(self._levels * (1 - done / hyperparameters.FULL_SIZE_AT))) / 2
        )

    def _expected_steps(self, state: TrainState) -> float:
        done = self.at(state)
        if not self._settings.seconds or done < MEASURED_AFTER:
            return self._guessed_steps
        return state.step / done

    def _final_count(self, steps: float) -> int:
        trainable = round(hyperparameters.GAUSSIANS_FACTOR * math.sqrt(steps * self._pixels))
        fitted = min(max(trainable, hyperparameters.MIN_GAUSSIANS), self._resolved_count(1))
        return self._settings.max_gaussians or fitted

    def _resolved_count(self, shrink: float) -> int:
        """As many as the photos can tell apart at that size."""
        count = self._total_pixels / shrink**2 / hyperparameters.PIXELS_PER_GAUSSIAN
        return max(round(count), hyperparameters.MIN_GAUSSIANS)

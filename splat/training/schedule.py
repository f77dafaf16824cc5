"""Fits the recipe to the budget: what is trained, how fast and how large, at any point of a run."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..captures.capture import View
from . import recipe
from .position import Position
from .settings import Settings
from .step import Rates, SurfaceWeights

MEASURED_AFTER = 0.05  # progress from which a timed run's own pace predicts its steps


class Schedule:
    def __init__(self, settings: Settings, views: Sequence[View], pixels_per_second: float) -> None:
        """`pixels_per_second` is a rough speed, which a timed run uses until it knows its own."""
        self._settings, self._photos = settings, len(views)
        self._ampleness = min(len(views) / recipe.AMPLE_PHOTOS, 1)
        self._total_pixels = sum(view.camera.width * view.camera.height for view in views)
        self._pixels = self._total_pixels / len(views)
        longest = max(max(view.camera.width, view.camera.height) for view in views)
        self._levels = max(0, round(2 * math.log2(longest / recipe.COARSEST_SIDE)))
        timed_steps = (settings.seconds or math.inf) * pixels_per_second / self._pixels
        self._guessed_steps = min(settings.steps or math.inf, timed_steps)
        # Steps cost more as the ramp climbs. This maps progress to the share of the time spent.
        ramp = [recipe.FULL_SIZE_AT * i / self._levels for i in range(self._levels)]
        self._marks = np.array([*ramp, recipe.FULL_SIZE_AT, 1] if ramp else [0, 1])
        exponent = recipe.TIME_SHARE_EXPONENT if settings.seconds else recipe.STEP_COST_EXPONENT
        costs = (2 ** (np.arange(self._levels, -1, -1) / 2)) ** -exponent
        times = np.cumsum([0, *(np.diff(self._marks) * costs)])
        self._times = times / times[-1]
        self._progress = functools.lru_cache(4)(self._find_progress)  # a step asks a dozen times

    def at(self, position: Position) -> float:
        """Progress, 0 to 1: about the share of the steps taken, however the budget is given."""
        return self._progress(position.step, position.seconds, position.setup_seconds)

    def _find_progress(self, step: int, seconds: float, setup_seconds: float) -> float:
        budget = self._settings
        if step >= (budget.steps or math.inf) or seconds >= (budget.seconds or math.inf):
            return 1.0
        by_steps = step / (budget.steps or math.inf)
        if not budget.seconds or seconds <= setup_seconds:
            return by_steps
        spent = (seconds - setup_seconds) / (budget.seconds - setup_seconds)
        return max(by_steps, float(np.interp(spent, self._times, self._marks)))

    def time_share(self, position: Position) -> float:
        """How much of the run's time has gone, 0 to 1."""
        share = float(np.interp(self.at(position), self._marks, self._times))
        return min(max(share, position.seconds / (self._settings.seconds or math.inf)), 1)

    def shrink(self, position: Position) -> float:
        """What the photos' sides are divided by."""
        return self._shrink(self.at(position))

    def sh_degree(self, position: Position) -> int:
        return min(self._settings.sh_degree, int(self.at(position) / recipe.SH_BAND_EVERY))

    def rates(self, position: Position) -> Rates:
        done = self.at(position)
        steps = max(self._expected_steps(position), 1)
        length = max(steps / recipe.REFERENCE_STEPS, 1)
        scale = length**-recipe.RATE_EXPONENT
        sh_scale = min(scale, math.sqrt(recipe.HIGHER_SH_PASSES * self._photos / steps))
        cooled = min((1 - done) / recipe.COOLING_SHARE, 1)
        decay = recipe.FINAL_SHARE ** (done * done) * cooled
        share = scale * decay
        calm = recipe.SURFACE_MEAN_SHARE if self._settings.surface else 1
        return Rates(
            mean=recipe.MEAN_RATE * scale * recipe.FINAL_MEAN_SHARE**done * cooled * calm,
            quat=recipe.QUAT_RATE * share,
            log_scale=recipe.LOG_SCALE_RATE * share,
            logit=recipe.LOGIT_RATE * share,
            color=recipe.COLOR_RATE * share,
            higher_sh=recipe.HIGHER_SH_RATE * sh_scale * decay,
            beta1=recipe.BETA1,
            beta2=recipe.BETA2,
            size_exponent=recipe.SIZE_EXPONENT,
            shrink=recipe.SHRINK_DRIFT * self._ampleness / length,
        )

    def surface(self, position: Position, count: int) -> SurfaceWeights | None:
        """For a scene of `count` Gaussians."""
        if not self._settings.surface:
            return None
        share = min(max((self.at(position) - recipe.SURFACE_FROM) / recipe.SURFACE_RAMP, 0), 1)
        spacing = math.sqrt(self._pixels / count) / self.shrink(position)
        return SurfaceWeights(
            spread=recipe.SPREAD_WEIGHT * share,
            tolerance=recipe.SPREAD_TOLERANCE,
            edge=recipe.EDGE_SPREAD,
            normal=recipe.NORMAL_WEIGHT * share,
            solid=recipe.SOLID_WEIGHT * share,
            flatten=recipe.FLATTEN,
            shrink=recipe.SHRINK,
            widest=max(recipe.WIDEST_PIXELS, recipe.WIDEST_SPACINGS * spacing),
            harden=recipe.HARDEN,
        )

    def refining(self, position: Position) -> bool:
        return self.at(position) < recipe.REFINE_UNTIL

    def refinement_due(self, position: Position) -> bool:
        since = self.at(position) - self._progress(
            position.refined_step, position.refined_seconds, position.setup_seconds
        )
        return (
            self.refining(position)
            and since >= recipe.REFINE_UNTIL / recipe.MAX_REFINEMENTS
            and position.step - position.refined_step >= recipe.MIN_REFINE_STEPS
        )

    def fade(self, position: Position) -> float:
        """The opacity that a refinement takes away."""
        passes = (position.step - position.refined_step) / self._photos
        scarce, ample = recipe.SCARCE_FADE_PER_PASS, recipe.FADE_PER_PASS
        return min((scarce + (ample - scarce) * self._ampleness) * passes, recipe.MAX_FADE)

    def seed_count(self) -> int:
        return max(1, int(recipe.SEED_SHARE * self._final_count(self._guessed_steps)))

    def count(self, position: Position) -> int:
        """How many Gaussians there should be."""
        final = max(self._final_count(self._expected_steps(position)), position.first_count)
        done = self.at(position)
        last_chance = done * (1 + recipe.MIN_REFINE_STEPS / position.step) >= recipe.REFINE_UNTIL
        grown = 1 if last_chance else min(done / recipe.FULL_COUNT_AT, 1)
        count = round(position.first_count + (final - position.first_count) * grown)
        resolved = self._resolved_count(self._shrink(done))
        if not (self._settings.max_gaussians and last_chance):
            count = min(count, max(resolved, position.first_count))
        return min(count, position.memory_limit or count)

    def _shrink(self, done: float) -> float:
        return 2 ** (max(0, math.ceil(self._levels * (1 - done / recipe.FULL_SIZE_AT))) / 2)

    def _expected_steps(self, position: Position) -> float:
        done = self.at(position)
        if not self._settings.seconds or done < MEASURED_AFTER:
            return self._guessed_steps
        return position.step / done

    def _final_count(self, steps: float) -> int:
        trainable = round(recipe.GAUSSIANS_FACTOR * math.sqrt(steps * self._pixels))
        fitted = min(max(trainable, recipe.MIN_GAUSSIANS), self._resolved_count(1))
        return self._settings.max_gaussians or fitted

    def _resolved_count(self, shrink: float) -> int:
        """As many as the photos can tell apart at that size."""
        count = self._total_pixels / shrink**2 / recipe.PIXELS_PER_GAUSSIAN
        return max(round(count), recipe.MIN_GAUSSIANS)

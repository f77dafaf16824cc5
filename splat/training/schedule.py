"""Fits the recipe to the budget: what is trained, how fast and how large, at any point of a run."""

import math
from collections.abc import Sequence

from ..captures.capture import View
from . import recipe
from .position import Position
from .settings import Settings
from .step import Rates

MEASURED_AFTER = 0.05  # progress from which a timed run's own pace predicts its steps


class Schedule:
    def __init__(self, settings: Settings, views: Sequence[View], pixels_per_second: float) -> None:
        """`pixels_per_second` is a rough speed, which a timed run uses until it knows its own."""
        self._settings, self._photos = settings, len(views)
        self._total_pixels = sum(view.camera.width * view.camera.height for view in views)
        self._pixels = self._total_pixels / len(views)
        longest = max(max(view.camera.width, view.camera.height) for view in views)
        self._levels = max(0, round(2 * math.log2(longest / recipe.COARSEST_SIDE)))
        timed_steps = (settings.seconds or math.inf) * pixels_per_second / self._pixels
        self._guessed_steps = min(settings.steps or math.inf, timed_steps)

    def progress(self, step: int, seconds: float) -> float:
        budget = self._settings
        return max(step / (budget.steps or math.inf), seconds / (budget.seconds or math.inf))

    def at(self, position: Position) -> float:
        return self.progress(position.step, position.seconds)

    def seconds_left(self, position: Position) -> float:
        """A step costs more as the ramp climbs, so a count of steps is weighed by their size."""
        done, budget = min(self.at(position), 1), self._settings
        if budget.seconds and position.seconds / budget.seconds >= done:
            return max(budget.seconds - position.seconds, 0)
        # Half of a step's time goes with the pixels, and half with the Gaussians.
        costs = [1 / self._shrink(i / 100) ** 2 + 0.5 for i in range(100)]
        spent = sum(costs[: int(done * 100)]) + costs[min(int(done * 100), 99)] * (done * 100 % 1)
        left = position.seconds * (sum(costs) - spent) / spent
        return min(max(left, 0), (budget.seconds or math.inf) - position.seconds)

    def shrink(self, position: Position) -> float:
        """What the photos' sides are divided by."""
        return self._shrink(self.at(position))

    def sh_degree(self, position: Position) -> int:
        return min(self._settings.sh_degree, int(self.at(position) / recipe.SH_BAND_EVERY))

    def rates(self, position: Position) -> Rates:
        done = self.at(position)
        length = max(self._expected_steps(position) / recipe.REFERENCE_STEPS, 1)
        scale = length**-recipe.RATE_EXPONENT
        share = scale * recipe.FINAL_SHARE ** (done * done)
        return Rates(
            mean=recipe.MEAN_RATE * scale * recipe.FINAL_MEAN_SHARE**done,
            quat=recipe.QUAT_RATE * share,
            log_scale=recipe.LOG_SCALE_RATE * share,
            logit=recipe.LOGIT_RATE * share,
            color=recipe.COLOR_RATE * share,
            higher_sh=recipe.HIGHER_SH_RATE * share,
            beta1=recipe.BETA1,
            beta2=recipe.BETA2,
        )

    def refining(self, position: Position) -> bool:
        return self.at(position) < recipe.REFINE_UNTIL

    def refinement_due(self, position: Position) -> bool:
        since = self.at(position) - self.progress(position.refined_step, position.refined_seconds)
        return (
            self.refining(position)
            and since >= recipe.REFINE_UNTIL / recipe.MAX_REFINEMENTS
            and position.step - position.refined_step >= recipe.MIN_REFINE_STEPS
        )

    def fade(self, position: Position) -> float:
        """The opacity that a refinement takes away."""
        passes = (position.step - position.refined_step) / self._photos
        return min(recipe.FADE_PER_PASS * passes, recipe.MAX_FADE)

    def seed_count(self) -> int:
        return max(1, int(recipe.SEED_SHARE * self._final_count(self._guessed_steps)))

    def count(self, position: Position) -> int:
        """How many Gaussians there should be."""
        final = max(self._final_count(self._expected_steps(position)), position.first_count)
        done = self.at(position)
        last_chance = done * (1 + recipe.MIN_REFINE_STEPS / position.step) >= recipe.REFINE_UNTIL
        grown = 1 if last_chance else min(done / recipe.FULL_COUNT_AT, 1)
        count = round(position.first_count + (final - position.first_count) * grown)
        return min(count, position.memory_limit or count)

    def _shrink(self, done: float) -> float:
        return 2 ** (max(0, math.ceil(self._levels * (1 - done / recipe.FULL_SIZE_AT))) / 2)

    def _expected_steps(self, position: Position) -> float:
        done = self.at(position)
        if not self._settings.seconds or done < MEASURED_AFTER:
            return self._guessed_steps
        return position.step / done

    def _final_count(self, steps: float) -> int:
        trainable = recipe.GAUSSIANS_FACTOR * math.sqrt(steps * self._pixels)
        fitted = min(trainable, self._total_pixels / recipe.PIXELS_PER_GAUSSIAN)
        return self._settings.max_gaussians or max(round(fitted), recipe.MIN_GAUSSIANS)

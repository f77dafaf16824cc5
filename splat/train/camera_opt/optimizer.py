"""Camera optimization: learns each photo's exposure and pose from statistics that steps collect.

A photo is drawn once in a pass, and a short run has too few passes for Adam. So after each pass all
the photos take one Newton step together, on the host. A correction that is set neither on nor off
is only computed, until it is large enough to show that the capture needs it.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...backends import camera_stats
from ...backends.step import Outcome, Target
from ...datasets.capture import View
from ...datasets.reconstruction import MAX_COORDINATE
from ...errors import InputError, argument
from ...gaussians import Vector
from ..settings import Settings
from . import poses

MIN_PERIOD = 32  # steps between updates; with few photos, updates would cost more than the steps
FINAL_STEP_SHARE = 0.85  # of a Newton step, at the end of the run, so that noise averages out
# While a correction is off, statistics are collected only in the first steps, then in every fourth
# pass, and late in the run not at all.
WATCH_FIRST_STEPS, WATCH_EVERY, WATCH_UNTIL = 500, 4, 0.85
# A correction turns itself on when the median photo needs one this large, in log gain or in pixels
# along each axis. The first threshold is for one pass alone, and the second for two that agree.
# Clean captures stay near a third of either.
GAIN_THRESHOLDS, POSE_THRESHOLDS = (0.15, 0.07), (0.17, 0.12)
WARMUP_STEPS = 100  # before these, only the initial Gaussians' own errors show

MIN_LIGHT = 0.1  # in a photo's sums; with less, it is black or masked
MAX_GAIN = 8.0
MAX_CONTRAST_EXCESS = 0.2  # in log gain; past this, the render is at fault and not the exposure
GAIN_DECAY = 0.05  # in each pass, so that what the scene can explain, like gloss, goes back to it
MAX_POSE_STEP = 1.0  # pixels; the gradient says nothing about what is further off
STIFFNESS = 2.5  # the loss's real curvature over Gauss-Newton's, which measures about 2

# The state has a row for each training view. First come the corrections, zero while they are off:
_LOG_GAIN, _MOVE = slice(0, 3), slice(3, 9)
# What the last pass would have changed them by:
_GAIN_STEP, _MOVE_STEP = slice(9, 12), slice(12, 18)
# The view's latest step in this pass, or zeros: its loss, its statistics, and the move in force.
_LOSS, _SUMS, _DRAWN_MOVE = 18, slice(19, 19 + camera_stats.FLOATS), slice(61, 67)
PHOTO_FIELDS = 67


def are_valid(rows: np.ndarray) -> bool:
    """Returns whether training can go on from this state. The gains' limit is loose, because they
    are made to average 1 after they are clipped."""
    magnitudes = np.abs(rows)
    return bool(
        (magnitudes <= np.finfo(np.float32).max).all()
        and (magnitudes[:, _LOG_GAIN] <= 3 * math.log(MAX_GAIN)).all()
        and (magnitudes[:, _MOVE] < MAX_COORDINATE).all()
    )


class CameraOptimizer:
    def __init__(self, views: Sequence[View], settings: Settings) -> None:
        self._views, self._exposure, self._poses = views, settings.exposure, settings.refine_poses
        self._index = {view: index for index, view in enumerate(views)}
        names = [view.source for view in views]
        _, self._firsts, self._photo_of = np.unique(names, return_index=True, return_inverse=True)
        self._given = np.array([view.camera.world_to_camera for view in views])
        self._rows = np.zeros((len(views), PHOTO_FIELDS))
        self.period = len(views) * math.ceil(MIN_PERIOD / len(views))  # in steps
        self._apply()

    def saved(self) -> np.ndarray:
        return self._rows.copy()

    def restore(self, saved: np.ndarray | None) -> None:
        if saved is None:
            return
        if saved.shape != self._rows.shape:
            cause = "its corrections are not those of these photos."
            raise InputError("the checkpoint", cause, "Start the run again.")
        self._rows = saved.copy()
        self._apply()

    def gain(self, view: View) -> Vector | None:
        """Returns the photo's exposure over the scene's, or None if that is not being corrected."""
        index = self._index.get(view)
        return None if index is None or not self._gains else self._gains[index]

    def posed(self, target: Target) -> Target:
        """Returns the target with its refined pose."""
        if self._refined is None:
            return target
        pose = self._refined[self._index[target.view]]
        return Target(target.view, replace(target.camera, world_to_camera=pose))

    def corrected(self, view: View) -> View:
        """Returns the view with its refined pose. A held-out view is unchanged."""
        if self._refined is None or view not in self._index:
            return view
        return replace(view, camera=self.posed(Target(view, view.camera)).camera)

    def wants_statistics(self, step: int, done: float) -> bool:
        if self._gains or self._refined is not None or self._exposure or self._poses:
            return True
        due = step < WATCH_FIRST_STEPS or step // self.period % WATCH_EVERY == 0
        return due and done < WATCH_UNTIL and None in (self._exposure, self._poses)

    def record(self, outcome: Outcome) -> None:
        if found := outcome.camera_stats:
            index = self._index[found.target.view]
            if math.isfinite(outcome.loss) and np.isfinite(found.sums).all():
                row = self._rows[index]
                row[_LOSS], row[_SUMS] = outcome.loss, found.sums
                # A GPU reports late, so the step may have been drawn before the last `update`.
                pose = found.target.camera.world_to_camera
                current = self._refined is not None and pose.base is self._refined
                row[_DRAWN_MOVE] = row[_MOVE] if current else self._moves_before[index]

    def update(self, step: int, done: float) -> None:
        """Takes a Newton step for every photo. Call it every `period` steps."""
        if np.count_nonzero(self._rows[:, _LOSS]) < len(self._rows) / 2:
            return
        rate = FINAL_STEP_SHARE ** (done * done)
        before, is_warm = self._rows.copy(), step >= WARMUP_STEPS
        # Degenerate statistics leave the corrections as they were.
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            if self._exposure or (self._exposure is None and is_warm):
                self._update_gains(rate)
            if self._poses or (self._poses is None and is_warm):
                self._update_poses(rate)
        if not are_valid(self._rows):
            self._rows[:] = before
        self._rows[:, _LOSS:] = 0
        self._apply()
        self._moves_before = before[:, _MOVE]

    def notes(self) -> list[str]:
        notes = []
        if self._gains:
            low, high = np.quantile(np.mean(self._gains, 1), [0.05, 0.95])
            notes.append(
                f"The photos' exposures differ, mostly from {low:.2f} to {high:.2f} times the"
                f" average. The scene shows the average; {argument('exposure', False)} turns"
                " this off."
            )
        if self._refined is not None:
            turn = math.degrees(np.median(np.linalg.norm(self._rows[:, _MOVE][:, :3], axis=1)))
            notes.append(
                f"The poses were refined, typically by {turn:.2f} degrees."
                f" {argument('refine_poses', False)} keeps them as given."
            )
        return notes

    def _shows_flaw(self, alone: np.ndarray, twice: np.ndarray, least: tuple[float, float]) -> bool:
        """Returns whether the photos need a correction. `alone` is each photo's step squared, and
        `twice` its product with the step before. One short pass is not enough to tell."""
        if self.period >= WARMUP_STEPS and np.median(alone) > least[0] ** 2:
            return True
        return bool(np.median(twice) > least[1] ** 2)

    def _update_gains(self, rate: float) -> None:
        sums, before = self._by_photo(self._rows[:, _SUMS]), self._rows[self._firsts]
        lights = np.minimum(sums[:, camera_stats.DRAWN_LIGHT], sums[:, camera_stats.PHOTO_LIGHT])
        if (seen := lights.min(1) > MIN_LIGHT).sum() < 2:
            return
        log_gains, steps = before[:, _LOG_GAIN], np.zeros_like(lights)
        found = _log_gains(sums[seen]) - log_gains[seen]
        steps[seen] = found - np.median(found, 0)  # a scene that is too dark is no photo's fault
        self._rows[:, _GAIN_STEP] = steps[self._photo_of]
        alone, twice = ((steps * other)[seen].mean(1) for other in (steps, before[:, _GAIN_STEP]))
        if self._exposure or self._gains or self._shows_flaw(alone, twice, GAIN_THRESHOLDS):
            limit = math.log(MAX_GAIN)
            log_gains += rate * (steps - GAIN_DECAY * log_gains)
            log_gains = log_gains.clip(-limit, limit)
            log_gains -= np.log(np.exp(log_gains).mean(0))  # the scene has the average exposure
            self._rows[:, _LOG_GAIN] = log_gains[self._photo_of]

    def _update_poses(self, rate: float) -> None:
        needed = [
            camera_stats.MOTION_WEIGHT,
            camera_stats.SQUARED_ERROR,
            camera_stats.SQUARED_SLOPE,
        ]
        usable = self._rows[:, _SUMS][:, needed].min(1) > 0
        rows, before = self._rows[usable], self._rows[self._firsts]
        motion, curvature = poses.motion_and_curvature(rows[:, _SUMS], rows[:, _LOSS])
        hessians = motion * curvature[:, None, None] * STIFFNESS
        since = np.einsum("nij,nj->ni", hessians, rows[:, _MOVE] - rows[:, _DRAWN_MOVE])
        gradients = rows[:, _SUMS][:, camera_stats.POSE_GRADIENT] + since
        hessians, gradients, motion, view_counts = (
            self._by_photo(part, usable)
            for part in (hessians, gradients, motion, np.ones(len(rows)))
        )
        if (seen := poses.block_means(hessians).min(1) > 0).sum() < 2:
            return
        moves, steps = before[:, _MOVE], np.zeros_like(gradients)
        motion = motion[seen] / view_counts[seen, None, None]
        found = poses.newton_steps(hessians[seen], gradients[seen], moves[seen])
        pixels = np.sqrt(np.einsum("ni,nij,nj->n", found, motion, found).clip(1e-30))
        steps[seen] = found * np.minimum(1, MAX_POSE_STEP / pixels)[:, None]
        if not (np.abs(steps) < MAX_COORDINATE).all():  # LAPACK would print its own complaint
            return
        self._rows[:, _MOVE_STEP] = steps[self._photo_of]
        alone, twice = (
            np.einsum("ni,nij,nj->n", steps[seen], motion, other[seen])
            for other in (steps, before[:, _MOVE_STEP])
        )
        if self._poses or moves.any() or self._shows_flaw(alone, twice, POSE_THRESHOLDS):
            centres = poses.positions(self._given[self._firsts])
            moves = poses.without_common_motion(moves + rate * steps, centres)
            self._rows[:, _MOVE] = moves[self._photo_of]

    def _by_photo(self, values: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Sums values of the `chosen` views by photo, since a wide photo makes several views."""
        totals = np.zeros((len(self._firsts), *values.shape[1:]))
        np.add.at(totals, self._photo_of[chosen], values)
        return totals

    def _apply(self) -> None:
        log_gains, moves = self._rows[:, _LOG_GAIN], self._rows[:, _MOVE]
        gains = np.exp(log_gains).tolist() if log_gains.any() else []
        self._gains: list[Vector] = [(red, green, blue) for red, green, blue in gains]
        self._refined = poses.moved(self._given, moves) if moves.any() else None
        self._moves_before = moves.copy()


def _log_gains(sums: np.ndarray) -> np.ndarray:
    """Returns each photo's log gains, [N, 3]. The white balance comes from the brightness, and the
    level from the contrast, which an exposure scales too but gloss and glare leave alone."""
    gains = sums[:, camera_stats.PHOTO_LIGHT] / sums[:, camera_stats.DRAWN_LIGHT]
    expected = (sums[:, camera_stats.DRAWN_CONTRAST] * gains).sum(1)
    agreement = (sums[:, camera_stats.PHOTO_CONTRAST].sum(1) / expected.clip(1e-30)).clip(1e-3)
    excess, limit = np.log(agreement / np.median(agreement)), MAX_CONTRAST_EXCESS
    return np.log(gains) + excess.clip(-limit, limit)[:, None]

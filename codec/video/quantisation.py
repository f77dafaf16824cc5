"""How finely a key frame, and the frames predicted from it, are quantised."""

import math
from dataclasses import dataclass

import numpy as np

from ...splat.gaussians import Gaussians
from .layout import FRACTION, triples_of

KNEES = range(10, 23)
SMALLEST_STEP, LARGEST_STEP = 2.0**-80, 2.0**40
SMALLEST_CENTRE = 2.0**-126  # but for zero: below it, some devices flush a float and some do not
LARGEST_CENTRE = 2.0**127  # so that no position overflows

DEFAULT_QUALITY = 50.0
QUALITY_PER_HALVING = 15.0

# The steps at the default quality. On trained scenes, each adds about as much error to a picture
# for each of its channels, which is the best use of the bits.
TURN = 0.02  # in the tangent of half the angle
OPACITY = 0.03  # of x / (3 + |x|), for a logit x
SCALE = 0.05  # of the logarithm
BASE_COLOR, HIGHER_COLOR = 0.05, 0.05  # of a coefficient
VOXELS_PER_RADIUS = 8000.0
VOXELS_PER_SIZE = 12.0  # across a small Gaussian

TRIPLE_LENGTH = 12.25  # of the integer axes that triples are held along
CORE_SHARE = 0.8  # of the Gaussians lie where the grid is even
SMALL_SHARE = 0.25  # of the Gaussians count as small
REMOTE_SHARE = 0.98  # of the Gaussians have cells that suit their size, however far out they are
SAMPLE = 1024
STEADY = 1.3  # a grid is kept while it is within this factor of the best, so still parts stay still


@dataclass(frozen=True, eq=False)
class Steps:
    degree: int
    knee: int
    floats: np.ndarray  # float32: the centre, then move, turn, opacity, scale, and each SH triple

    @property
    def move(self) -> float:
        return float(self.floats[3])


def steps_for(frame: Gaussians, quality: float, before: Steps | None) -> Steps:
    coarseness = 2 ** ((DEFAULT_QUALITY - quality) / QUALITY_PER_HALVING)
    centre, radius, size, remoteness = _measure_scene(frame)
    voxel = min(coarseness, coarseness**2)  # finer still: an error swaps neighbours in depth
    move = min(radius / VOXELS_PER_RADIUS, size / VOXELS_PER_SIZE) * voxel
    move = min(max(move / 2**FRACTION, radius / 2 ** KNEES[-1], SMALLEST_STEP), LARGEST_STEP)
    even = max(radius / move, remoteness * VOXELS_PER_SIZE / voxel * 2**FRACTION)
    knee = min(max(math.ceil(math.log2(even)), KNEES[0]), KNEES[-1])
    if before:
        old_centre, old_move = before.floats[:3], before.move
        reach = np.abs(centre - old_centre).max() + radius
        alike = 1 / STEADY < old_move / move < STEADY and even < STEADY * 2**before.knee
        if alike and reach < STEADY * old_move * 2**before.knee:
            centre, move, knee = old_centre, old_move, before.knee
    triples = [SCALE, BASE_COLOR, *[HIGHER_COLOR] * (triples_of(frame.sh_degree) - 1)]
    others = np.array([TURN, OPACITY, *np.divide(triples, TRIPLE_LENGTH)]) * coarseness
    centre = np.where(
        np.abs(centre) < SMALLEST_CENTRE, 0, centre.clip(-LARGEST_CENTRE, LARGEST_CENTRE)
    )
    floats = np.array([*centre, move, *others / 2**FRACTION], "<f4")
    return Steps(frame.sh_degree, knee, floats)


def _measure_scene(frame: Gaussians) -> tuple[np.ndarray, float, float, float]:
    """Returns the scene's centre, the radius of its core, the length of its small Gaussians, and
    how many of their own lengths its remote Gaussians lie from the centre."""
    every = (len(frame) // SAMPLE) | 1
    means, logs = (  # [3, samples]: numpy is slow along a short row
        tensor.detach()[::every].cpu().double().numpy().T.copy()
        for tensor in (frame.means, frame.log_scales)
    )
    longest = logs.max(0)
    sound = np.isfinite(means).all(0) & np.isfinite(longest)
    if not sound.any():
        return np.zeros(3), 1.0, 1.0, 1.0
    means, longest = means.compress(sound, 1), longest[sound]
    centre = np.sort(means, 1)[:, len(longest) // 2]
    distances, lengths = np.abs(means - centre[:, None]).max(0), np.exp(longest.clip(-40, 40))
    size, radius = _quantile(lengths, SMALL_SHARE), _quantile(distances, CORE_SHARE)
    return centre, max(radius, size), size, _quantile(distances / lengths, REMOTE_SHARE)


def _quantile(values: np.ndarray, share: float) -> float:
    return float(np.sort(values)[int(len(values) * share)])

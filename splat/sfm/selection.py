"""Picking frames that are sharp, and spread by how far the picture has moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image

LOOK_SIDE = 640  # sharpness is judged at this size, where noise has averaged out and blur has not
THUMBNAIL = 32  # pixels a side; slopes at this size can measure a shift of about a thirtieth
SPACING = 0.025  # of the picture, between the frames that are picked
STILL = 0.0005  # of the picture: under this, two frames show the same
FEWEST, MOST = 40, 300  # frames to pick, if the camera moves enough
NEIGHBOURS = 3  # on each side, that a frame's sharpness is held against
BLURRED_FRAME = 0.5  # of their sharpness
BLURRED_PHOTO = 0.3  # less, since photos differ more in what they show


@dataclass(frozen=True, eq=False)
class Look:
    """All that the choice needs to know of a frame."""

    sharpness: float  # comparable only between frames that show much the same
    thumbnail: np.ndarray  # [THUMBNAIL, THUMBNAIL] float32, of zero mean and unit contrast
    slope: float  # the thumbnail's root mean square change from pixel to pixel

    @staticmethod
    def of(grey: Image.Image) -> "Look":
        """`grey` is at most LOOK_SIDE pixels a side."""
        size = THUMBNAIL, THUMBNAIL
        small = np.asarray(grey.resize(size, Image.Resampling.BILINEAR), np.float32)
        contrast = max(float(small.std()), 1.0)  # so that exposure changes nothing
        small = (small - small.mean()) / contrast
        pixels = np.asarray(grey, np.float32)
        # A shake smears one direction only, so the weaker one is what counts.
        sharpness = min(_rms(np.diff(pixels, 2, axis)) for axis in (0, 1)) / contrast
        slope = (_rms(np.diff(small, axis=0)) + _rms(np.diff(small, axis=1))) / 2
        return Look(sharpness, small, slope)

    def shift(self, other: "Look") -> float:
        """About how far the picture has moved, as a share of its side. Large shifts read low."""
        slope = max(self.slope, other.slope, 1e-3)
        return _rms(self.thumbnail - other.thumbnail) / slope / THUMBNAIL


@dataclass(frozen=True)
class Choice:
    picked: list[int]
    blurred: list[int]  # the best of their stretch, and still too blurred
    repeats: list[int]  # too like one that was picked


def pick_frames(looks: Sequence[Look], most: int = MOST) -> Choice:
    """The sharpest frame of each stretch of movement."""
    spacing = SPACING
    while len(stretches := _stretches(looks, spacing)) < FEWEST and spacing > 4 * STILL:
        spacing /= 1.5
    if len(stretches) > most:
        edges = np.linspace(0, len(stretches), most + 1).round().astype(int).tolist()
        stretches = [
            range(stretches[first].start, stretches[end - 1].stop) for first, end in pairwise(edges)
        ]
    return _choose(looks, stretches, BLURRED_FRAME)


def pick_photos(looks: Sequence[Look]) -> Choice:
    """All but copies and the badly blurred, unless they are a video's every frame."""
    steps = [a.shift(b) for a, b in pairwise(looks)]
    if len(looks) > MOST and np.median(steps) < SPACING / 2:
        return pick_frames(looks, len(looks))
    return _choose(looks, _stretches(looks, STILL), BLURRED_PHOTO)


def _stretches(looks: Sequence[Look], spacing: float) -> list[range]:
    """Measured from each one's start, so that a trembling hand adds up to nothing."""
    starts = [0] if looks else []
    for index, look in enumerate(looks):
        if look.shift(looks[starts[-1]]) > spacing:
            starts.append(index)
    return list(map(range, starts, [*starts[1:], len(looks)]))


def _choose(looks: Sequence[Look], stretches: list[range], least: float) -> Choice:
    best = [max(stretch, key=lambda index: looks[index].sharpness) for stretch in stretches]
    sharpness = [looks[index].sharpness for index in best]
    picked, blurred = [], []
    for place, index in enumerate(best):
        before = sharpness[max(place - NEIGHBOURS, 0) : place]
        after = sharpness[place + 1 : place + 1 + NEIGHBOURS]
        # Both sides must be sharper, or turning to a plain wall would pass for blur.
        around = min((max(side) for side in (before, after) if side), default=0.0)
        (blurred if sharpness[place] < least * around else picked).append(index)
    return Choice(picked, blurred, sorted(set(range(len(looks))) - set(best)))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.vdot(values, values) / max(values.size, 1)))

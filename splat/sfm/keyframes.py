"""Picking frames that are sharp, and spaced by how far the picture has moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image

PREVIEW_SIDE = 640  # sharpness is judged here, where noise has averaged out and blur has not
THUMBNAIL = 32  # pixels a side; slopes at this size can measure a shift of about a thirtieth
SPACING = 0.025  # of the picture, between the frames that are picked
STILL = 0.0005  # of the picture: under this, two frames show the same
FEWEST, MOST = 40, 300  # frames to pick, if the camera moves enough
NEIGHBOURS = 3  # on each side, that a frame's sharpness is compared with
BLURRED_FRAME = 0.5  # of their sharpness
BLURRED_PHOTO = 0.3  # less, since photos differ more in what they show


@dataclass(frozen=True, eq=False)
class FrameStats:
    """The statistics by which a frame is picked or skipped."""

    sharpness: float  # comparable only between frames that show much the same
    thumbnail: np.ndarray  # [THUMBNAIL, THUMBNAIL] float32, of zero mean and unit contrast
    slope: float  # the thumbnail's root mean square change from pixel to pixel

    @staticmethod
    def of(grey: Image.Image) -> "FrameStats":
        """`grey` is at most PREVIEW_SIDE pixels a side."""
        size = THUMBNAIL, THUMBNAIL
        small = np.asarray(grey.resize(size, Image.Resampling.BILINEAR), np.float32)
        contrast = max(float(small.std()), 1.0)  # so that exposure changes nothing
        small = (small - small.mean()) / contrast
        pixels = np.asarray(grey, np.float32)
        # A shake smears one direction only, so the weaker one is what counts.
        sharpness = min(_rms(np.diff(pixels, 2, axis)) for axis in (0, 1)) / contrast
        slope = (_rms(np.diff(small, axis=0)) + _rms(np.diff(small, axis=1))) / 2
        return FrameStats(sharpness, small, slope)

    def shift(self, other: "FrameStats") -> float:
        """Estimates how far the picture has moved, as a share of its side. Large shifts read
        low."""
        slope = max(self.slope, other.slope, 1e-3)
        return _rms(self.thumbnail - other.thumbnail) / slope / THUMBNAIL


@dataclass(frozen=True)
class Selection:
    picked: list[int]
    blurred: list[int]  # the best of their segment, and still too blurred
    repeats: list[int]  # too like one that was picked


def pick_frames(stats: Sequence[FrameStats], most: int = MOST) -> Selection:
    """Cuts a video into segments of equal movement, and picks the sharpest frame of each."""
    spacing = SPACING
    while len(segments := _segments(stats, spacing)) < FEWEST and spacing > 4 * STILL:
        spacing /= 1.5
    if len(segments) > most:
        edges = np.linspace(0, len(segments), most + 1).round().astype(int).tolist()
        segments = [
            range(segments[first].start, segments[end - 1].stop) for first, end in pairwise(edges)
        ]
    return _choose(stats, segments, BLURRED_FRAME)


def pick_photos(stats: Sequence[FrameStats]) -> Selection:
    """Picks all but duplicates and badly blurred photos. Photos that are the consecutive frames
    of a video are picked as frames are."""
    steps = [a.shift(b) for a, b in pairwise(stats)]
    if len(stats) > MOST and np.median(steps) < SPACING / 2:
        return pick_frames(stats, len(stats))
    return _choose(stats, _segments(stats, STILL), BLURRED_PHOTO)


def _segments(stats: Sequence[FrameStats], spacing: float) -> list[range]:
    """Movement is measured from each segment's start, so that hand shake does not add up."""
    starts = [0] if stats else []
    for index, frame in enumerate(stats):
        if frame.shift(stats[starts[-1]]) > spacing:
            starts.append(index)
    return list(map(range, starts, [*starts[1:], len(stats)]))


def _choose(stats: Sequence[FrameStats], segments: list[range], least: float) -> Selection:
    best = [max(segment, key=lambda index: stats[index].sharpness) for segment in segments]
    sharpness = [stats[index].sharpness for index in best]
    picked, blurred = [], []
    for place, index in enumerate(best):
        before = sharpness[max(place - NEIGHBOURS, 0) : place]
        after = sharpness[place + 1 : place + 1 + NEIGHBOURS]
        # Both sides must be sharper, or turning to a plain wall would pass for blur.
        around = min((max(side) for side in (before, after) if side), default=0.0)
        (blurred if sharpness[place] < least * around else picked).append(index)
    return Selection(picked, blurred, sorted(set(range(len(stats))) - set(best)))


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.vdot(values, values) / max(values.size, 1)))

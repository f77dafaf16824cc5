"""A splat video in the studio. All pages see the same moment, each through its own camera."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...splat.datasets.images.decode import UnreadableImageError
from ..clip import Clip
from .page import Page
from .source import FixedScene, Panel
from .video_panel import VideoPanel

LONGEST_LEAP = 1.0  # seconds. A longer wait is not made up for: the camera would wait for it too.


@dataclass(kw_only=True)
class PlayingVideo(FixedScene):
    """Keeps time by leaving frames out. Only the thread that draws may call it."""

    clip: Clip
    clock: Callable[[], float] = time.monotonic
    number: int = 0  # of `renderer`'s frame
    looping: bool = True
    _since: float = field(default=0.0, init=False)  # when that frame came due
    _watched: bool = field(default=False, init=False)

    @property
    def due_at(self) -> float:
        return self._since + 1 / self.clip.frames.fps if self.playing else math.inf

    def photo(self, index: int) -> np.ndarray:
        raise UnreadableImageError("a video is not compared with photos")

    def panels(self, page: Page) -> Sequence[Panel]:
        if not self._watched:
            self._watched = True
            self.seek(0)
            self.play()
        return [VideoPanel(page, self)]

    def play(self) -> None:
        lost = self.clip.lost
        end = lost[-1].start if lost and lost[-1].stop == len(self.clip) else len(self.clip)
        if self.number == end - 1:
            self.seek(0)
        self.playing, self._since = len(self.clip) > 1, self.clock()

    def pause(self) -> None:
        self.playing = False

    def seek(self, number: int) -> None:
        """Pauses there. A lost frame gives way to the nearest that is intact."""
        self.pause()
        number = min(max(number, 0), len(self.clip) - 1)
        self.number, self.renderer = self.clip.nearest(number, number < self.number)

    def advance(self) -> None:
        """To the frame that is due."""
        if (now := self.clock()) < self.due_at:
            return
        fps, length = self.clip.frames.fps, len(self.clip)
        self._since = max(self._since, now - max(LONGEST_LEAP, 1 / fps))
        leap = max(1, math.floor((now - self._since) * fps))
        self._since += leap / fps
        wanted = self.number + leap
        wanted = wanted % length if self.looping else min(wanted, length - 1)
        self.playing = False  # and it stays so if the frame cannot be read
        self.number, self.renderer = self.clip.nearest(wanted)
        if self.number < wanted and self.looping:  # the rest is lost
            self.number, self.renderer = self.clip.nearest(0)
        self.playing = self.looping or wanted <= self.number < length - 1

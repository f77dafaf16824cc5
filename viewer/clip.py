"""The frames of a splat video, ready to draw, from a .tsvideo or from a folder of scenes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..codec import read_scene
from ..codec.video.reader import LOST_REMEDY, LostFrameError, describe_lost
from ..splat.backends.backend import Backend
from ..splat.gaussians import Gaussians, Vector
from ..splat.rendering.renderer import Renderer


class Frames(Protocol):
    """As a VideoReader."""

    @property
    def fps(self) -> float: ...

    def __len__(self) -> int: ...

    def numbered(
        self, start: int = 0, stop: int | None = None, lost: list[range] | None = None
    ) -> Iterator[tuple[int, Gaussians]]: ...


@dataclass(frozen=True)
class FolderFrames:
    """None is ever lost: one that cannot be read is refused by name."""

    paths: Sequence[Path]
    fps: float

    def __len__(self) -> int:
        return len(self.paths)

    def numbered(
        self, start: int = 0, stop: int | None = None, lost: list[range] | None = None
    ) -> Iterator[tuple[int, Gaussians]]:
        return ((number, read_scene(self.paths[number])) for number in range(len(self))[start:stop])


@dataclass
class Clip:
    """One thread may use it at a time."""

    file: Path
    frames: Frames
    backend: Backend
    near_plane: float
    origin: Vector
    lost: list[range] = field(default_factory=list)  # as far as is known, in order

    def __len__(self) -> int:
        return len(self.frames)

    def renderer(self, number: int) -> Renderer | None:
        """None if the frame is lost."""
        if self._lost_around(number):
            return None
        for _, frame in self.frames.numbered(number, number + 1):
            return Renderer(frame.moved_to(self.origin), self.backend, self.near_plane)
        while not self._lost_around(number):
            self._find_lost_run(number)
        return None

    def nearest(self, number: int, backward: bool = False) -> tuple[int, Renderer]:
        """That frame, or else the next intact one that way, or else the other way."""
        for way in backward, not backward:
            tried = number
            while 0 <= tried < len(self):
                if renderer := self.renderer(tried):
                    return tried, renderer
                run = self._lost_around(tried) or range(tried, tried + 1)
                tried = run.start - 1 if way else run.stop
        raise LostFrameError(self.file, describe_lost(self.lost), LOST_REMEDY)

    def _find_lost_run(self, number: int) -> None:
        """The one around a lost frame, or else an earlier one that the halving meets first."""

        def is_lost(tried: int) -> bool:
            return next(self.frames.numbered(tried, tried + 1), None) is None

        floor = max((run.stop for run in self.lost if run.stop < number), default=0)
        first = bisect_left(range(number), True, floor, key=is_lost)
        end, _ = next(self.frames.numbered(first + 1), (len(self), None))
        self.lost = sorted([*self.lost, range(first, end)], key=lambda run: run.start)

    def _lost_around(self, number: int) -> range | None:
        return next((run for run in self.lost if number in run), None)

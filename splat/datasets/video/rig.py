"""What a layout says of the cameras, before any frame is opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..bad_records import BadRecord
from ..reconstruction import Points, PosedPhoto


@dataclass(frozen=True, eq=False)
class RigCamera:
    posed: PosedPhoto  # named after the camera; its path is the video, or the folder of frames
    files: dict[int, Path] | None = None  # by frame number, where the layout lists them


@dataclass(frozen=True, eq=False)
class Rig:
    source: Path  # the file that lists the cameras
    cameras: list[RigCamera]
    points: Points
    bad: Sequence[BadRecord] = ()  # cameras that are listed besides those

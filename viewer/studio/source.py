"""What the studio shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ...codec.cameras_json import NamedCamera
from ...splat.captures.lens import Lens
from ...splat.captures.photos import SIDEWAYS, UnreadableImageError, decode_photo, read_header
from ...splat.captures.resample import resize_area
from ...splat.captures.undistort import Undistortion
from ...splat.framing import Framing
from ...splat.painter import Painter

if TYPE_CHECKING:
    from .page import Page

LONGEST_PHOTO_SIDE = 2560


class Panel(Protocol):
    """Controls with something to do as time passes."""

    @property
    def due_at(self) -> float:
        """By time.monotonic. Infinite while there is nothing."""
        ...

    def update(self) -> None: ...


class Source(Protocol):
    """One whose `painter` changes calls `Studio.refresh`."""

    title: str
    file: Path  # new files go beside it, and are named after it
    framing: Framing
    cameras: Sequence[NamedCamera]
    painter: Painter

    @property
    def busy(self) -> bool:
        """Whether frames compete with other work, and will soon be out of date."""
        ...

    def photo(self, index: int) -> np.ndarray:
        """A camera's photo, like a view's pixels but of any size, or UnreadableImageError."""
        ...

    def panels(self, page: "Page") -> Sequence[Panel]:
        """Adds its own controls to a page."""
        ...


@dataclass
class FixedScene:
    title: str
    file: Path
    framing: Framing
    cameras: Sequence[NamedCamera]
    painter: Painter
    busy: bool = False

    def photo(self, index: int) -> np.ndarray:
        named = self.cameras[index]
        if named.photo is None:
            raise UnreadableImageError("none is listed; give the capture with --cameras")
        camera, header = named.camera, read_header(named.photo)
        turned = (header.size[0] > header.size[1]) != (camera.width > camera.height)
        pixels = decode_photo(named.photo, SIDEWAYS.get(header.orientation) if turned else None)
        shrink = max(1, max(header.size) / LONGEST_PHOTO_SIDE)
        height, width = (max(1, round(side / shrink)) for side in pixels.shape[:2])
        pixels = resize_area(pixels, width, height)
        if named.distortion is None:
            return pixels
        camera = camera.resized(width, height)
        lens = Lens(width, height, camera.fx, camera.fy, camera.cx, camera.cy, named.distortion)
        return Undistortion(lens).photo(pixels)

    def panels(self, page: "Page") -> Sequence[Panel]:
        return []

"""A loaded capture: pinhole views with their photos, and seed points."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np

from ..camera import Camera
from ..gaussians import Vector
from .faces import Face


@dataclass(frozen=True, eq=False)
class View:
    """A photo, or one face of a very wide one: undistorted, and at the size that it trains at."""

    name: str  # unique in the capture; relative, with forward slashes, extension included
    path: Path
    camera: Camera  # relative to the capture's origin
    pixels: np.ndarray  # [H, W, 3] uint8, or [H, W, 4] with the colour premultiplied by alpha
    mask: np.ndarray | None = None  # [H, W] uint8: 255 where the pixel counts, 0 where not
    _: KW_ONLY
    held_out: bool = False
    source: str = ""  # the photo's name: `name`, unless this is one of several faces of the photo
    face: Face | None = None  # how it was resampled from the photo, if it was

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", self.source or self.name)


@dataclass(frozen=True, eq=False)
class Capture:
    """Photos with poses."""

    views: tuple[View, ...]  # in the order of their photos' names
    points: np.ndarray  # [P, 3] float32, relative to `origin`; P may be 0
    point_colors: np.ndarray  # [P, 3] uint8
    _: KW_ONLY
    origin: Vector = (0.0, 0.0, 0.0)  # not zero only where float32 would lose detail
    up: Vector = (0.0, -1.0, 0.0)  # a guess from how the cameras were held
    notes: tuple[str, ...] = ()  # what was skipped or chosen, a sentence each, for the user

    @property
    def training_views(self) -> list[View]:
        return [view for view in self.views if not view.held_out]

    @property
    def held_out_views(self) -> list[View]:
        return [view for view in self.views if view.held_out]

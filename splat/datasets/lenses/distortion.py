"""Lens distortion: an ideal projection, followed by polynomial corrections.

Rays are x, y and z in the camera's frame, of any length. They land on the normalised image plane,
whose unit is the focal length and whose origin is the principal point.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

import numpy as np

Array = np.ndarray
_PROFILE_ANGLES = 8192  # from straight ahead to straight back
_CORRECTIONS = 3  # each gains a digit or more, as tangential and prism terms are small


class Projection(Enum):
    PERSPECTIVE = auto()
    FISHEYE = auto()  # equidistant
    FIELD_OF_VIEW = auto()  # Devernay and Faugeras; its shape is omega
    DIVISION = auto()  # Fitzgibbon; k
    UNIFIED = auto()  # Khomutenko's enhanced unified model; alpha and beta
    EQUIRECTANGULAR = auto()  # longitude and latitude
    EQUAL_AREA = auto()  # longitude and the sine of latitude


@dataclass(frozen=True)
class Distortion:
    """How a lens differs from a pinhole. It is false if it does not differ."""

    numerator: tuple[float, ...] = ()  # of the radial gain: coefficients of r^2, r^4, ...
    denominator: tuple[float, ...] = ()
    p1: float = 0.0
    p2: float = 0.0
    prism_x: tuple[float, ...] = ()  # coefficients of r^2, r^4, ...
    prism_y: tuple[float, ...] = ()
    gain_first: bool = False  # whether the other terms act on the result of the radial gain
    projection: Projection = Projection.PERSPECTIVE
    shape: tuple[float, ...] = ()  # the projection's own parameters

    def __bool__(self) -> bool:
        terms = (*self.numerator, *self.denominator, self.p1, self.p2, *self.prism_x, *self.prism_y)
        return self.projection is not Projection.PERSPECTIVE or any(terms)

    @property
    def is_panorama(self) -> bool:
        return self.projection in (Projection.EQUIRECTANGULAR, Projection.EQUAL_AREA)

    def apply(self, x: Array, y: Array, z: Array | float = 1.0) -> tuple[Array, Array]:
        """Returns where the rays land, or NaN where the model folds back on itself."""
        off_axis = np.sqrt(x * x + y * y)
        if self.is_panorama:
            latitude = np.arctan2(y, np.sqrt(x * x + z * z))
            equal_area = self.projection is Projection.EQUAL_AREA
            return np.arctan2(x, z), np.sin(latitude) * (math.pi / 2) if equal_area else latitude
        widest = float(_profile(self)[0][-1])
        with np.errstate(all="ignore"):
            seen = off_axis * math.cos(widest) <= z * math.sin(widest)
            scale = np.where(seen, self._ideal_scale(off_axis, z), np.nan)
            x, y = x * scale, y * scale
            r2 = x * x + y * y
            gain = self._gain(r2)
            u, v = gain * x, gain * y
            if self.gain_first:
                x, y, r2 = u, v, r2 * gain * gain
            xy = 2 * x * y
            return (
                u + self.p1 * xy + self.p2 * (r2 + 2 * x * x) + _series(self.prism_x, r2),
                v + self.p2 * xy + self.p1 * (r2 + 2 * y * y) + _series(self.prism_y, r2),
            )

    def rough_rays(self, u: Array, v: Array) -> Array:
        """Inverts `apply` to about 1e-4. Returns unit rays [..., 3], or NaN where no ray lands."""
        rays = self._radial_rays(u, v)
        if not any((self.p1, self.p2, *self.prism_x, *self.prism_y)):
            return rays
        aim_u, aim_v = u, v
        for _ in range(_CORRECTIONS):  # fixed-point iteration on the remaining terms
            landed_u, landed_v = self.apply(*np.moveaxis(rays, -1, 0))
            aim_u, aim_v = aim_u + u - landed_u, aim_v + v - landed_v
            better = self._radial_rays(aim_u, aim_v)
            rays = np.where(np.isfinite(better), better, rays)
        return rays

    def _radial_rays(self, u: Array, v: Array) -> Array:
        """Inverts only the radial terms."""
        angles, radii = _profile(self)
        radius = np.hypot(u, v)
        angle = np.interp(radius, radii, angles, right=np.nan)
        across = np.sin(angle) / np.maximum(radius, 1e-30)
        return np.stack([u * across, v * across, np.cos(angle)], axis=-1)

    @property
    def central_gain(self) -> float:
        """The magnification on the optical axis, relative to a pinhole of the same focal length."""
        return 1.0 if self.is_panorama else float(self._ideal_scale(np.array(1e-6), 1.0))

    def _ideal_scale(self, off_axis: Array, z: Array | float) -> Array:
        r = np.maximum(off_axis, 1e-12)
        match self.projection, self.shape:
            case Projection.FISHEYE, _:
                return np.arctan2(r, z) / r
            case Projection.FIELD_OF_VIEW, (omega,) if abs(omega) > 1e-6:
                return np.arctan2(2 * math.tan(omega / 2) * r, z) / (omega * r)
            case Projection.DIVISION, (k,):
                return 2 / (z + np.sqrt(z * z - 4 * k * r * r))
            case Projection.UNIFIED, (alpha, beta):
                return 1 / (alpha * np.sqrt(beta * r * r + z * z) + (1 - alpha) * z)
            case _:
                return np.ones_like(r) / z

    def _gain(self, r2: Array) -> Array:
        return (1 + _series(self.numerator, r2)) / (1 + _series(self.denominator, r2))

    def _radius(self, angles: Array) -> Array:
        with np.errstate(all="ignore"):
            ideal = np.sin(angles) * self._ideal_scale(np.sin(angles), np.cos(angles))
            return ideal * self._gain(ideal * ideal)


@lru_cache(maxsize=16)
def _profile(distortion: Distortion) -> tuple[Array, Array]:
    """Returns angles from the axis and the radii at which they land, for as long as those rise."""
    angles = np.linspace(0, math.pi, _PROFILE_ANGLES, endpoint=False)
    if distortion.projection is Projection.PERSPECTIVE:
        angles = angles / 2
    radii = distortion._radius(angles)
    with np.errstate(invalid="ignore"):
        rising = np.append(np.diff(radii) > 0, False)
    count = int(rising.argmin()) + 1
    return angles[:count], radii[:count]


def _series(coefficients: Sequence[float], r2: Array) -> Array:
    total = np.zeros((), r2.dtype)
    for coefficient in reversed(coefficients if any(coefficients) else ()):
        total = (total + coefficient) * r2
    return total

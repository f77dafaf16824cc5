"""Camera models: which there are, and where a lens puts a ray."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import InputError

Coefficients = Mapping[str, float]


@dataclass(frozen=True)
class Distortion:
    """OpenCV's model: a ratio of polynomials in the squared radius, and two tangential terms."""

    numerator: tuple[float, ...] = ()  # coefficients of r^2, r^4, ...
    denominator: tuple[float, ...] = ()
    p1: float = 0.0
    p2: float = 0.0

    def __bool__(self) -> bool:
        return any((*self.numerator, *self.denominator, self.p1, self.p2))

    def apply(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the ray (x, y, 1) lands on the plane z = 1. NaN where the model folds back."""
        r2 = x * x + y * y
        with np.errstate(all="ignore"):
            gain = np.where(r2 <= self._fold(float(r2.max())), self._gain(r2), np.nan)
            xy = 2 * x * y
            return (
                gain * x + self.p1 * xy + self.p2 * (r2 + 2 * x * x),
                gain * y + self.p2 * xy + self.p1 * (r2 + 2 * y * y),
            )

    def _gain(self, r2: np.ndarray) -> np.ndarray:
        return _series(self.numerator, r2) / _series(self.denominator, r2)

    def _fold(self, max_r2: float) -> float:
        """The squared radius past which wider rays land further in, on pixels that saw others."""
        radii = np.linspace(0, math.sqrt(max_r2), 4096)
        rising = np.diff(radii * self._gain(radii**2)) >= 0
        return math.inf if rising.all() else float(radii[rising.argmin()] ** 2)


@dataclass(frozen=True)
class Lens:
    """Intrinsics for photos of one size. The first pixel's centre is at (0.5, 0.5)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: Distortion = Distortion()
    model: str = "PINHOLE"  # COLMAP's name for it

    def resized(self, width: int, height: int) -> "Lens":
        x, y = width / self.width, height / self.height
        scaled = {"fx": self.fx * x, "fy": self.fy * y, "cx": self.cx * x, "cy": self.cy * y}
        return replace(self, width=width, height=height, **scaled)


def _series(coefficients: Sequence[float], r2: np.ndarray) -> np.ndarray:
    total = np.zeros_like(r2)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * r2
    return total + 1


def _pick(values: Coefficients, names: str) -> tuple[float, ...]:
    return tuple(values.get(name, 0.0) for name in names.split())


def _polynomial(values: Coefficients) -> Distortion:
    return Distortion(_pick(values, "k1 k2 k3 k4"), (), *_pick(values, "p1 p2"))


def _rational(values: Coefficients) -> Distortion:
    return Distortion(_pick(values, "k1 k2 k3"), _pick(values, "k4 k5 k6"), *_pick(values, "p1 p2"))


@dataclass(frozen=True)
class LensModel:
    """One of COLMAP's camera models. Without `distortion` it is known, and not supported."""

    name: str
    parameters: str = ""  # in COLMAP's order
    distortion: Callable[[Coefficients], Distortion] | None = None


# A model's place in this table is its number in COLMAP's binary files.
LENS_MODELS = (
    LensModel("SIMPLE_PINHOLE", "f cx cy", _polynomial),
    LensModel("PINHOLE", "fx fy cx cy", _polynomial),
    LensModel("SIMPLE_RADIAL", "f cx cy k1", _polynomial),
    LensModel("RADIAL", "f cx cy k1 k2", _polynomial),
    LensModel("OPENCV", "fx fy cx cy k1 k2 p1 p2", _polynomial),
    LensModel("OPENCV_FISHEYE"),
    LensModel("FULL_OPENCV", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6", _rational),
    LensModel("FOV"),
    LensModel("SIMPLE_RADIAL_FISHEYE"),
    LensModel("RADIAL_FISHEYE"),
    LensModel("THIN_PRISM_FISHEYE"),
    LensModel("RAD_TAN_THIN_PRISM_FISHEYE"),
    LensModel("SIMPLE_DIVISION"),
    LensModel("DIVISION"),
    LensModel("SIMPLE_FISHEYE"),
    LensModel("FISHEYE"),
    LensModel("EUCM"),
    LensModel("EQUIRECTANGULAR"),
)

MAX_SIDE = 1 << 20  # pixels; no camera comes near, so more means a damaged file


def lens_model(source: Path, camera: str, key: str | int) -> LensModel:
    """The supported model with this name or number. `camera` says whose it is, for messages."""
    for number, model in enumerate(LENS_MODELS):
        if key == number or str(key).upper() == model.name:
            if model.distortion:
                return model
            cause = f"{camera} has the model {model.name}, which is not supported."
            break
    else:
        cause = f"{camera} has the unknown camera model {key}."
    supported = ", ".join(model.name for model in LENS_MODELS if model.distortion)
    remedy = (
        "Convert the photos to pinhole views (for a COLMAP model, `colmap image_undistorter`),"
        f" or solve the poses with one of {supported}."
    )
    raise InputError(source, cause, remedy)


def make_lens(
    source: Path, camera: str, model: LensModel, size: tuple[int, int], values: Coefficients
) -> Lens:
    """A checked lens from named parameters: f or fx and fy, cx, cy, and the model's own."""
    assert model.distortion is not None
    fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
    if not all(0 < side <= MAX_SIDE for side in size):
        cause = f"{camera} has the impossible size {size[0]}x{size[1]}."
    elif not all(abs(value) < 1e12 for value in values.values()):
        cause = f"{camera} has a parameter that is infinite, huge or not a number."
    elif min(fx, fy) < 1e-3:
        cause = f"{camera} has the focal length {min(fx, fy):g}, which must be positive."
    else:
        return Lens(*size, fx, fy, values["cx"], values["cy"], model.distortion(values), model.name)
    raise InputError(source, cause, "Correct the camera, or solve the poses again.")

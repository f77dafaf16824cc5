"""COLMAP's camera models, and what their parameters mean."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError
from .distortion import Distortion, Projection

Coefficients = Mapping[str, float]


@dataclass(frozen=True)
class Lens:
    """Intrinsics for photos of one size. The first pixel's centre is at (0.5, 0.5)."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: Distortion = field(default_factory=Distortion)
    model: str = "PINHOLE"  # COLMAP's name for it
    terms: tuple[tuple[str, float], ...] = ()  # the model's coefficients, by name
    circle: float = math.inf  # in focal lengths: past this radius, a fisheye's photos are black
    flipped: bool = False  # its photo needs an EXIF turn that sizes cannot reveal

    def resized(self, width: int, height: int) -> "Lens":
        x, y = width / self.width, height / self.height
        scaled = {"fx": self.fx * x, "fy": self.fy * y, "cx": self.cx * x, "cy": self.cy * y}
        return replace(self, width=width, height=height, **scaled)

    def project(self, rays: np.ndarray) -> np.ndarray:
        """Projects rays or points [N, 3] in the camera's frame to pixels [N, 2], or to NaN."""
        u, v = self.distortion.apply(*rays.T)
        return np.column_stack([u * self.fx + self.cx, v * self.fy + self.cy])


def _pick(values: Coefficients, names: str) -> tuple[float, ...]:
    return tuple(values.get(name, 0.0) for name in names.split())


def _polynomial(values: Coefficients) -> Distortion:
    p1, p2 = _pick(values, "p1 p2")
    return Distortion(_pick(values, "k1 k2 k3 k4"), (), p1, p2)


def _rational(values: Coefficients) -> Distortion:
    p1, p2 = _pick(values, "p1 p2")
    return Distortion(_pick(values, "k1 k2 k3"), _pick(values, "k4 k5 k6"), p1, p2)


def _fisheye(values: Coefficients) -> Distortion:
    prism = {"prism_x": _pick(values, "sx1"), "prism_y": _pick(values, "sy1")}
    return replace(_polynomial(values), projection=Projection.FISHEYE, **prism)


def _fisheye_624(values: Coefficients) -> Distortion:
    p2, p1 = _pick(values, "p0 p1")
    radial, prism = _pick(values, "k0 k1 k2 k3 k4 k5"), _pick(values, "s0 s1 s2 s3")
    return Distortion(radial, (), p1, p2, prism[:2], prism[2:], True, Projection.FISHEYE)


def _ideal(projection: Projection, shape: str, values: Coefficients) -> Distortion:
    return Distortion(projection=projection, shape=_pick(values, shape))


@dataclass(frozen=True)
class LensModel:
    name: str
    parameters: str  # in COLMAP's order
    distortion: Callable[[Coefficients], Distortion]

    @property
    def is_panorama(self) -> bool:
        return self.parameters == "w h"


# A model's place in this table is its number in COLMAP's binary files.
LENS_MODELS = (
    LensModel("SIMPLE_PINHOLE", "f cx cy", _polynomial),
    LensModel("PINHOLE", "fx fy cx cy", _polynomial),
    LensModel("SIMPLE_RADIAL", "f cx cy k1", _polynomial),
    LensModel("RADIAL", "f cx cy k1 k2", _polynomial),
    LensModel("OPENCV", "fx fy cx cy k1 k2 p1 p2", _polynomial),
    LensModel("OPENCV_FISHEYE", "fx fy cx cy k1 k2 k3 k4", _fisheye),
    LensModel("FULL_OPENCV", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6", _rational),
    LensModel("FOV", "fx fy cx cy omega", partial(_ideal, Projection.FIELD_OF_VIEW, "omega")),
    LensModel("SIMPLE_RADIAL_FISHEYE", "f cx cy k1", _fisheye),
    LensModel("RADIAL_FISHEYE", "f cx cy k1 k2", _fisheye),
    LensModel("THIN_PRISM_FISHEYE", "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1", _fisheye),
    LensModel(
        "RAD_TAN_THIN_PRISM_FISHEYE",
        "fx fy cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
        _fisheye_624,
    ),
    LensModel("SIMPLE_DIVISION", "f cx cy k", partial(_ideal, Projection.DIVISION, "k")),
    LensModel("DIVISION", "fx fy cx cy k", partial(_ideal, Projection.DIVISION, "k")),
    LensModel("SIMPLE_FISHEYE", "f cx cy", _fisheye),
    LensModel("FISHEYE", "fx fy cx cy", _fisheye),
    LensModel("EUCM", "fx fy cx cy alpha beta", partial(_ideal, Projection.UNIFIED, "alpha beta")),
    LensModel("EQUIRECTANGULAR", "w h", partial(_ideal, Projection.EQUIRECTANGULAR, "")),
)
# instant-ngp has this one, and calls it equirectangular.
_EQUAL_AREA = LensModel("EQUAL_AREA", "w h", partial(_ideal, Projection.EQUAL_AREA, ""))
_MODELS: dict[str | int, LensModel] = {
    **dict(enumerate(LENS_MODELS)),
    **{model.name: model for model in (*LENS_MODELS, _EQUAL_AREA)},
    "FISHEYE624": LENS_MODELS[11],  # nerfstudio's name
    "PERSPECTIVE": LENS_MODELS[4],  # likewise
}
_INTRINSICS = ("f", "fx", "fy", "cx", "cy", "w", "h")

MAX_SIDE = 1 << 20  # pixels; no camera comes near, so more means a damaged file
SHORTEST_FOCAL, LARGEST_PARAMETER = 1e-3, 1e12  # likewise


def lens_model(source: Path, camera: str, key: str | int) -> LensModel:
    """Returns the model with this name or COLMAP number. `camera` names its owner in errors."""
    if model := _MODELS.get(key.strip().upper() if isinstance(key, str) else key):
        return model
    raise InputError(
        source,
        f"{camera} has the unknown camera model {key}.",
        f"Solve the poses with one of {', '.join(model.name for model in LENS_MODELS)}.",
    )


def make_lens(
    source: Path, camera: str, model: LensModel, size: tuple[int, int], values: Coefficients
) -> Lens:
    """Returns a validated lens from f or fx and fy, cx, cy, and the model's own parameters."""
    if model.is_panorama:  # it covers the sphere, whatever else is said
        width, height = size
        values = dict(fx=width / math.tau, fy=height / math.pi, cx=width / 2, cy=height / 2)
    fx, fy = (values["f"], values["f"]) if "f" in values else (values["fx"], values["fy"])
    if not all(0 < side <= MAX_SIDE for side in size):
        cause = f"{camera} has the impossible size {size[0]}x{size[1]}."
    elif not all(abs(value) < LARGEST_PARAMETER for value in values.values()):
        cause = f"{camera} has a parameter that is infinite, huge or not a number."
    elif min(fx, fy) < SHORTEST_FOCAL:
        cause = f"{camera} has the focal length {min(fx, fy):g}, which must be positive."
    else:
        terms = tuple(item for item in values.items() if item[0] not in _INTRINSICS)
        distortion = model.distortion(values)
        return Lens(*size, fx, fy, values["cx"], values["cy"], distortion, model.name, terms)
    raise InputError(source, cause, "Correct the camera, or solve the poses again.")

"""The lens of a frame in a transforms file."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..errors import InputError
from .distortion import Projection
from .json_fields import Fields
from .lens import Lens, lens_model, make_lens

_COEFFICIENTS = ("k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6")  # as in distortion_params
_MODEL_FLAGS = {  # instant-ngp has flags where nerfstudio has camera_model
    "is_fisheye": "OPENCV_FISHEYE",
    "latlong": "EQUIRECTANGULAR",
    "equirectangular": "EQUAL_AREA",
    "ftheta_p1": "FTHETA",
    "orthographic": "ORTHOGRAPHIC",
}
_OTHER_SPELLINGS = {"fx": "fl_x", "fy": "fl_y", "width": "w", "height": "h"}
_MATRIX_KEYS = "intrinsic_matrix", "intrinsics", "K"
# Each group says one thing in several ways, so a frame that has one key overrides them all.
_ALTERNATIVES = (
    {"fl_x", "camera_angle_x", "x_fov"},
    {"fl_y", "camera_angle_y", "y_fov"},
    {"camera_model", *_MODEL_FLAGS},
)


def frame_lens(document: Fields, own: Fields) -> Lens | Callable[[int, int], Lens]:
    """A function of the photo's size, unless the file states both sides."""
    frame = replace(own, values=_merged(_respelled(document), _respelled(own)))
    flagged = (name for flag, name in _MODEL_FLAGS.items() if frame.flag(flag))
    name = next(flagged, None) or frame.text("camera_model") or "OPENCV"
    if name == "OPENCV" and (frame.number("k5") or frame.number("k6")):
        name = "FULL_OPENCV"  # only OpenCV's rational model has those
    model = lens_model(frame.source, frame.label, name)
    keys = [key for key in model.parameters.split() if key not in ("f", "fx", "fy", "w", "h")]
    order = keys[2:] if "k0" in keys else _COEFFICIENTS  # FISHEYE624 lists all twelve of its own
    stated: dict[str, float] = {}
    if frame.has("distortion_params"):
        listed = frame.array("distortion_params", "a list of numbers")
        stated |= zip(order, listed.tolist(), strict=False)
    for key in (*keys, *order):
        if (value := frame.number(key)) is not None:
            stated[key] = value
    crop_radius = frame.number("fisheye_crop_radius") or 0

    def for_size(width: int, height: int) -> Lens:
        if model.is_panorama:
            return make_lens(frame.source, frame.label, model, (width, height), {})
        focals = [f for f in (_focal(frame, "x", width), _focal(frame, "y", height)) if f]
        if not focals:
            raise frame.error("has no focal length: neither fl_x nor camera_angle_x.")
        values = {"fx": focals[0], "fy": focals[-1], "cx": width / 2, "cy": height / 2} | stated
        lens = make_lens(frame.source, frame.label, model, (width, height), values)
        is_cropped = crop_radius > 0 and lens.distortion.projection is Projection.FISHEYE
        return replace(lens, circle=crop_radius / lens.fx) if is_cropped else lens

    width, height = frame.number("w"), frame.number("h")
    if width is not None and height is not None:
        return for_size(round(width), round(height))

    def for_photo(photo_width: int, photo_height: int) -> Lens:
        scale = width / photo_width if width else height / photo_height if height else 1
        return for_size(round(scale * photo_width), round(scale * photo_height))

    return for_photo


def _respelled(fields: Fields) -> dict[str, Any]:
    """Its values, under nerfstudio's keys too. Those win where it has both."""
    values = {key: value for key, value in fields.values.items() if value is not None}
    others = {usual: values[key] for key, usual in _OTHER_SPELLINGS.items() if key in values}
    for key in filter(fields.has, _MATRIX_KEYS):
        with suppress(InputError):  # other tools keep other things under these keys
            (fx, _, cx), (_, fy, cy) = fields.array(key, "", (3, 3), (4, 4))[:2, :3].tolist()
            if min(cx, cy) > 1:  # or it is not in pixels
                others |= {"fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy}
    return others | values


def _merged(shared: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    overridden = {key for group in _ALTERNATIVES if group & own.keys() for key in group}
    if "distortion_params" in own:
        overridden |= set(_COEFFICIENTS)
    return {key: value for key, value in shared.items() if key not in overridden} | own


def _focal(frame: Fields, axis: str, side: int) -> float | None:
    if (focal := frame.number(f"fl_{axis}")) is not None:
        if focal <= 0:
            raise frame.wrong(f"fl_{axis}", "a positive focal length in pixels")
        return focal
    for key, half_turn, expected in (
        (f"camera_angle_{axis}", math.pi, "radians, between 0 and pi"),
        (f"{axis}_fov", 180, "degrees, between 0 and 180"),
    ):
        if (angle := frame.number(key)) is not None:
            if not 1e-9 < angle < half_turn:
                raise frame.wrong(key, expected)
            return side / (2 * math.tan(angle / half_turn * math.pi / 2))
    return None

"""What a scene carries besides its Gaussians, as PLY header comments. Other formats keep the same
lines wherever they have room for text."""

import math
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...splat.camera import Camera
from ...splat.errors import require_known
from ...splat.gaussians import Gaussians, Vector
from .details import usable_details
from .splat_rows import FLAT_LOG_SCALE, SceneWarning

VERSION = 1  # not written; a later one is the comment "tilesplat version N"
_PREFIX = "tilesplat"
# As Brush and Postshot write them. The last one counts.
_ANTIALIASED = {
    "splatrendermode:mip": True,
    "splatrendermode:default": False,
    "postshot.anti_aliasing=1": True,
    "postshot.anti_aliasing=0": False,
    "antialiased1": True,
    "antialiased0": False,
}
_DISCS = "splatrendermode:2dgs"
_OFFSET = re.compile(r"offset([xyz])[\s=:]+(\S+)")  # as XGRIDS's scanners georeference a scene
# As Brush and nerfstudio write them.
_UP_AXES = {"x": (1.0, 0.0, 0.0), "y": (0.0, -1.0, 0.0), "z": (0.0, 0.0, 1.0)}


def scene_comments(scene: Gaussians) -> tuple[str, ...]:
    """Only what differs from the defaults, so a plain scene has the original header."""
    comments = ["SplatRenderMode: mip"] if scene.antialiased else []
    if any(scene.origin):
        comments.append(_comment("origin", scene.origin))
    if scene.up is not None:
        comments.append(_comment("up", scene.up))
    if any(scene.background):
        comments.append(_comment("background", scene.background))
    if home := scene.home:
        lens = (home.width, home.height, home.fx, home.fy, home.cx, home.cy)
        comments.append(_comment("home", (*lens, *home.world_to_camera[:3].flat)))
    return tuple(comments)


def apply_comments(path: Path, scene: Gaussians, comments: object) -> Gaussians:
    """`comments` may be anything that a JSON file held. Only a sequence of strings counts."""
    return with_details(scene, stated_details(path, comments))


def with_details(scene: Gaussians, details: dict[str, Any]) -> Gaussians:
    """Given what `stated_details` returns."""
    details = dict(details)
    if details.pop("discs", False):  # whatever stands in the third scale was never trained
        scene.log_scales[:, 2].clamp_(max=FLAT_LOG_SCALE)
    return replace(scene, **details)


def stated_details(path: Path, comments: object) -> dict[str, Any]:
    """Keywords of `Gaussians`, and `discs` if the Gaussians are flat."""
    fields: dict[str, Any] = {}
    version, offset = VERSION, dict.fromkeys("xyz", 0.0)
    for comment in comments if isinstance(comments, list | tuple) else ():
        text = comment.lower() if isinstance(comment, str) else ""
        try:
            match text.replace("[", " ").replace("]", " ").split():
                case [prefix, "origin" | "up" | "background" as key, *words] if prefix == _PREFIX:
                    fields[key] = _vector(words)
                case [prefix, "home", *words] if prefix == _PREFIX:
                    fields["home"] = _camera(words)
                case [prefix, "version", number] if prefix == _PREFIX:
                    version = int(number)
                case ["vertical", "axis:", axis] if axis in _UP_AXES:
                    fields.setdefault("up", _UP_AXES[axis])
                case ["vertical", "axis:", x, y, z]:
                    fields.setdefault("up", _vector([x, y, z]))
                case words if "".join(words) in _ANTIALIASED:
                    fields["antialiased"] = _ANTIALIASED["".join(words)]
                case words if "".join(words) == _DISCS:
                    fields["discs"] = True
                case _ if found := _OFFSET.fullmatch(text.strip()):
                    (offset[found[1]],) = _numbers([found[2]], 1)
        except ValueError:
            message = f"{path}: ignored the malformed comment {comment!r}."
            warnings.warn(message, SceneWarning, stacklevel=4)
    require_known(path, version, VERSION)
    if any(offset.values()):
        fields.setdefault("origin", tuple(offset.values()))
    return usable_details(path, fields)


def _comment(key: str, numbers: Iterable[float]) -> str:
    # repr is the shortest text that gives the same float64 back.
    return " ".join([_PREFIX, key, *(repr(float(n)).removesuffix(".0") for n in numbers)])


def _numbers(words: Sequence[str], count: int) -> list[float]:
    numbers = [float(word.rstrip(",")) for word in words]
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise ValueError
    return numbers


def _vector(words: Sequence[str]) -> Vector:
    x, y, z = _numbers(words, 3)
    return x, y, z


def _camera(words: Sequence[str]) -> Camera:
    width, height, fx, fy, cx, cy, *pose = _numbers(words, 18)
    world_to_camera = np.array([*pose, 0, 0, 0, 1]).reshape(4, 4)
    return Camera(world_to_camera, fx, fy, cx, cy, int(width), int(height))

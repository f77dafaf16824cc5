"""The floats that differ from step to step, grouped as the kernels' structs hold them."""

import functools
from typing import Generic, NamedTuple, TypeVar

from ....raster.cuda.arguments import Floats
from ....raster.records import Options
from ...camera import Camera
from ..step import Step, SurfaceWeights

Group = TypeVar("Group", bound=Floats, covariant=True)

_NO_SURFACE = (0.0,) * len(SurfaceWeights._fields)
_CAMERAS_KEPT = 1 << 14  # more than the photos of any capture that one card trains


class StepFloats(NamedTuple, Generic[Group]):
    camera: Group
    lens: Group  # fx, fy, cx and cy
    background: Group
    photo_background: Group
    exposure: Group
    ssim_weight: Group
    rates: Group
    surface: Group  # zeros in a plain step, since the update's struct always has room for them


def floats_of(step: Step) -> StepFloats[tuple[float, ...]]:
    camera = step.target.camera
    return StepFloats(
        camera=_camera_floats(camera, step.options),
        lens=(camera.fx, camera.fy, camera.cx, camera.cy),
        background=tuple(step.background),
        photo_background=tuple(step.photo_background),
        exposure=step.exposure,
        ssim_weight=(step.ssim_weight,),
        rates=tuple(step.rates),
        surface=tuple(step.surface or _NO_SURFACE),
    )


@functools.lru_cache(_CAMERAS_KEPT)
def _camera_floats(camera: Camera, options: Options) -> tuple[float, ...]:
    return tuple(camera.floats(options).tolist())

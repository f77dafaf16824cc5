"""What is measured. Each function writes the inputs, and returns the job for another process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ....codec import read_scene, write_scene
from ....splat import Camera, Gaussians, load_capture
from ....splat.backends.registry import get_backend
from ....splat.mesh.open3d_loader import load_open3d
from ....splat.rendering.renderer import Renderer
from ...commands.decode_video import decode_video
from ...commands.encode_video import encode_video
from ...commands.mesh_scene import mesh_scene
from ...commands.render_scene import render_scene
from ...commands.train_scene import train_scene
from ...commands.train_video import train_video
from .inputs import Inputs, Size

TRAINING_STEPS = 20
GROWING_STEPS = 150  # enough for the scene to be refined
VIDEO_STEPS = 10  # for the first frame, and for each later one
LOADED_PHOTOS = 4  # that differ
ON_THE_CPU: dict[str, Any] = {"backend": "cpu"}


@dataclass(frozen=True)
class Job:
    work: Callable[..., object]
    set_up: Callable[[], tuple[object, ...]] = tuple  # not measured; gives `work` its arguments


def training(inputs: Inputs, size: Size) -> Job:
    """It starts from a finished scene, whose steps cost what most of a long run's do."""
    return _training(inputs, size, steps=TRAINING_STEPS, init=inputs.scene(size))


def growing(inputs: Inputs, size: Size) -> Job:
    return _training(inputs, size, steps=GROWING_STEPS)


def training_pass(inputs: Inputs, size: Size) -> Job:
    """It includes all the work that is done for each photo: its corrections, its score and its
    picture."""
    return _training(
        inputs, size, steps=size.photos, evaluate=True, exposure=True, refine_poses=True
    )


def _training(inputs: Inputs, size: Size, **flags: Any) -> Job:
    flags |= {"max_gaussians": size.gaussians, "downscale": 1, **ON_THE_CPU}
    return Job(partial(train_scene, inputs.capture(size), output=inputs.output(), **flags))


def video_training(inputs: Inputs, size: Size) -> Job:
    flags = {"max_gaussians": size.gaussians, "downscale": 1, "evaluate": True, **ON_THE_CPU}
    flags |= {"steps": VIDEO_STEPS, "frame_steps": VIDEO_STEPS}
    return Job(partial(train_video, inputs.footage(size), output=inputs.output(), **flags))


def drawing(inputs: Inputs, size: Size) -> Job:
    cameras = Size(pixels=size.pixels, photos=size.frames).cameras()
    return Job(partial(_draw, cameras), partial(_scene_in, inputs.scene(size)))


def rendering(suffix: str, inputs: Inputs, size: Size) -> Job:
    flags = {"size": "{}x{}".format(*size.sides), "frames": str(size.frames), **ON_THE_CPU}
    output = inputs.output() / f"orbit{suffix}"
    return Job(partial(render_scene, inputs.scene(size), output=output, orbit=True, **flags))


def loading(inputs: Inputs, size: Size) -> Job:
    return Job(partial(load_capture, inputs.capture(size, LOADED_PHOTOS)))


def writing(suffix: str, inputs: Inputs, size: Size) -> Job:
    target = inputs.output() / "scene.ply" if suffix == ".ply" else inputs.scene_path(size, suffix)
    return Job(partial(write_scene, target), partial(_scene_in, inputs.scene(size)))


def reading(suffix: str, inputs: Inputs, size: Size) -> Job:
    return Job(partial(read_scene, inputs.scene(size, suffix)))


def encoding(inputs: Inputs, size: Size) -> Job:
    frames, output = inputs.frames(size), inputs.video_path(size)
    return Job(partial(encode_video, frames, output=output, overwrite=True, **ON_THE_CPU))


def decoding(inputs: Inputs, size: Size) -> Job:
    return Job(partial(decode_video, inputs.video(size), output=inputs.output(), **ON_THE_CPU))


def meshing(inputs: Inputs, size: Size) -> Job:
    """Meshing reads only the capture's cameras."""
    cameras = inputs.capture(Size(pixels=size.pixels, photos=size.photos), distinct=1)
    flags = {"cameras": cameras, "memory": (size.grid or 0) / 1000, **ON_THE_CPU}
    work = partial(mesh_scene, inputs.scene(size), out=inputs.output() / "mesh.glb", **flags)
    return Job(work, _with_open3d)


def _draw(cameras: list[Camera], scene: Gaussians) -> None:
    renderer = Renderer(scene, get_backend("cpu"))
    for camera in cameras:
        renderer.draw(camera)


def _scene_in(path: Path) -> tuple[Gaussians]:
    return (read_scene(path),)


def _with_open3d() -> tuple[()]:
    load_open3d()
    return ()

"""What is measured. Each job writes its inputs here, and then runs in a process of its own, so that
its peak memory is its own."""

import importlib
import io
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from ....codec import read_scene, write_scene
from ....splat import Camera, Gaussians, load_capture
from ....splat.backends.registry import get_backend
from ....splat.errors import WorkerError
from ....splat.io.memory import kernel_fact, peak_memory_mb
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
_ONE_THREAD = dict.fromkeys(["TILESPLAT_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
# What the commands import only once they run, which is no part of a job.
_IMPORTS = [
    f"tilesplat.{name}"
    for name in (
        *("codec.run.scene_run", "codec.run.video_run", "codec.mesh.export", "codec.video.folders"),
        *("distributed.cluster", "viewer.film", "scripts.console.training"),
    )
]


@dataclass(frozen=True)
class Job:
    work: Callable[..., object]
    scene: Path | None = None  # read before the measurement begins, as the argument of `work`
    needs_open3d: bool = False


def training(inputs: Inputs, size: Size) -> Job:
    """It starts from a finished scene, whose steps cost what most of a long run's do."""
    return _training(inputs, size, steps=TRAINING_STEPS, start=inputs.scene(size))


def growing(inputs: Inputs, size: Size) -> Job:
    return _training(inputs, size, steps=GROWING_STEPS)


def training_pass(inputs: Inputs, size: Size) -> Job:
    """It includes all the work that is done for each photo: its corrections, its score and its
    picture."""
    return _training(
        inputs, size, steps=size.photos, hold_out=True, exposure=True, refine_poses=True
    )


def _training(inputs: Inputs, size: Size, **flags: Any) -> Job:
    flags |= {"max_gaussians": size.gaussians, "downscale": 1, **ON_THE_CPU}
    return Job(partial(train_scene, inputs.capture(size), output=inputs.output(), **flags))


def video_training(inputs: Inputs, size: Size) -> Job:
    flags = {"max_gaussians": size.gaussians, "downscale": 1, "hold_out": True, **ON_THE_CPU}
    flags |= {"steps": VIDEO_STEPS, "frame_steps": VIDEO_STEPS}
    return Job(partial(train_video, inputs.footage(size), output=inputs.output(), **flags))


def drawing(inputs: Inputs, size: Size) -> Job:
    cameras = Size(pixels=size.pixels, photos=size.frames).cameras()
    return Job(partial(_draw, cameras), scene=inputs.scene(size))


def rendering(suffix: str, inputs: Inputs, size: Size) -> Job:
    flags = {"size": "{}x{}".format(*size.sides), "frames": str(size.frames), **ON_THE_CPU}
    output = inputs.output() / f"orbit{suffix}"
    return Job(partial(render_scene, inputs.scene(size), output=output, orbit=True, **flags))


def loading(inputs: Inputs, size: Size) -> Job:
    return Job(partial(load_capture, inputs.capture(size, LOADED_PHOTOS)))


def writing(suffix: str, inputs: Inputs, size: Size) -> Job:
    target = inputs.output() / "scene.ply" if suffix == ".ply" else inputs.scene_path(size, suffix)
    return Job(partial(write_scene, target), scene=inputs.scene(size))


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
    return Job(work, needs_open3d=True)


def _draw(cameras: list[Camera], scene: Gaussians) -> None:
    renderer = Renderer(scene, get_backend("cpu"))
    for camera in cameras:
        renderer.draw(camera)


class Cost(NamedTuple):
    seconds: float  # of CPU time, in all its threads and in ffmpeg
    megabytes: int  # at the peak, over what it began with

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s and {self.megabytes:,} MB"


def measure(job: Job) -> Cost:
    # A fork of a process that has done nothing but import starts at once.
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload([__name__, *_IMPORTS])
    with (
        mock.patch.dict(os.environ, _ONE_THREAD),
        mock.patch.object(tempfile, "tempdir", None),  # that one's socket outlives the benchmark
        ProcessPoolExecutor(1, context) as child,
    ):
        try:
            return child.submit(_cost_of, job).result()
        except BrokenProcessPool as error:
            cause = "a measurement was killed, perhaps for want of memory"
            raise WorkerError(cause, "Choose other rows with --only.") from error


def _cost_of(job: Job) -> Cost:
    for name in _IMPORTS:
        importlib.import_module(name)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        arguments = [read_scene(job.scene)] if job.scene else []
        if job.needs_open3d:
            load_open3d()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak so far
        before = _spent()
        job.work(*arguments)
        after = _spent()
    return Cost(after.seconds - before.seconds, max(after.megabytes - before.megabytes, 0))


def _spent() -> Cost:
    """The memory leaves out the program's own code, which is mapped in as it runs."""
    times, code = os.times(), kernel_fact("/proc/self/status", "RssFile") or "0"
    megabytes = (peak_memory_mb() or 0) - round(int(code.split()[0]) * 1024 / 1e6)
    return Cost(time.process_time() + times.children_user + times.children_system, megabytes)

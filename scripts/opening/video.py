"""A splat video with all that it takes to draw it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from ...codec import VideoReader
from ...codec.cameras_json import FILE_NAME
from ...codec.run.folder import RunFolder
from ...codec.video import records
from ...codec.video.frame_files import frame_files
from ...codec.video.reader import LOST_REMEDY
from ...codec.video.records import DEFAULT_FPS
from ...splat.backends.registry import get_backend
from ...splat.errors import InputError
from ...splat.gaussians import Gaussians, Vector
from ...splat.io.memory import memory_errors
from ...splat.rendering.framing import frame_scene
from ...splat.rendering.renderer import Renderer
from ...viewer.clip import Clip, FolderFrames, Frames
from ..console.progress import say
from ..system import check_environment
from .cameras import SceneCameras, cameras_for
from .scene import OpenedScene, file_of


@dataclass(frozen=True)
class OpenedVideo(OpenedScene):
    """As a scene, it is its first frame that has any Gaussians."""

    clip: Clip


def is_video(path: Path) -> bool:
    """Whether it is a .tsvideo, or a folder that stands for no one scene and has numbered ones."""
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        with suppress(OSError), path.open("rb") as file:
            if records.recognises(file.read(len(records.SIGNATURE))):
                return True
        return path.suffix.lower() == ".tsvideo"
    with suppress(InputError):
        file_of(path)
        return False
    try:
        first = frame_files(path).paths[0]
    except InputError as error:
        return error.source != path  # it has frames, and something is wrong with one
    return first.parent != path or not RunFolder(path).checkpoint.exists()  # or else, snapshots


@contextmanager
def frames_of(path: Path) -> Iterator[Frames]:
    if not path.is_dir():
        with VideoReader(path) as reader:
            yield reader
        return
    files = frame_files(path)
    for note in files.notes:
        say(f"note: {note}")
    yield FolderFrames(files.paths, files.fps or DEFAULT_FPS)


def first_scene(path: Path, frames: Frames) -> Gaussians:
    """The first intact frame, or a later one if that is empty."""
    found = None
    for _, found in frames.numbered():
        if len(found):
            break
    if found is None and len(frames):
        raise InputError(path, "every frame is lost to damage.", LOST_REMEDY)
    if found is None:
        raise InputError(path, "it has no frames.", "Choose another video.")
    return found


def cameras_of(path: Path, given: Path | None, first: Gaussians) -> SceneCameras:
    """Those given, or those beside the video, or those of the run that its frames are from."""
    if path.is_dir():
        in_run = path.resolve().name == "frames" and not (path / FILE_NAME).exists()
        path = path.resolve() if in_run else path / FILE_NAME
    return cameras_for(first, path, given, moving=True)


@contextmanager
def open_video(
    path: Path, cameras: Path | None, up: Vector | None, backend: str
) -> Iterator[OpenedVideo]:
    check_environment()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
    chosen = get_backend(backend)
    with frames_of(path) as frames:
        with memory_errors():
            scene = first_scene(path, frames)
            found = cameras_of(path, cameras, scene)
            framing = frame_scene(scene, [one.camera for one in found.named], up)
            renderer = Renderer(scene, chosen, framing.near_plane)
        file = path.resolve() if path.is_dir() else path  # new files are named after it
        clip = Clip(path, frames, chosen, framing.near_plane, scene.origin)
        yield OpenedVideo(file, renderer, framing, found.named, clip, cameras_source=found.source)

"""A finished scene with all that it takes to draw it."""

from dataclasses import dataclass
from pathlib import Path

import torch

from ..codec.cameras_json import NamedCamera, find_cameras
from ..codec.formats import open_scene, scene_file
from ..splat.errors import InputError
from ..splat.framing import Framing, frame_scene
from ..splat.gaussians import Vector
from ..splat.painter import Painter, find_easel
from ..splat.training.memory import memory_errors
from .run_folder import RunFolder
from .system import check_environment


@dataclass(frozen=True)
class OpenedScene:
    file: Path
    painter: Painter
    framing: Framing
    cameras: list[NamedCamera]


def open_to_draw(path: Path, cameras: Path | None, up: Vector | None, backend: str) -> OpenedScene:
    check_environment()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
    easel, file = find_easel(backend), file_of(path.expanduser())
    with memory_errors():
        scene = open_scene(file)
        named = find_cameras(file, cameras, scene.origin)
        framing = frame_scene(scene, [one.camera for one in named], up)
        return OpenedScene(file, Painter(scene, easel, framing.near_plane), framing, named)


def file_of(path: Path) -> Path:
    try:
        return scene_file(path)
    except InputError:
        # The original trainer's folder has a scene for each iteration that it saved.
        if saved := list(path.glob("point_cloud/iteration_*/point_cloud.ply")):
            return max(saved, key=lambda file: (len(file.parent.name), file.parent.name))
        if RunFolder(path).checkpoint.exists():
            remedy = "Finish it with train-scene --resume; add --viewer to watch."
            raise InputError(path, "this run has no scene yet.", remedy) from None
        raise

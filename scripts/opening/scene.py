"""A finished scene with all that it takes to draw it."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from ...codec.cameras_json import NamedCamera
from ...codec.formats import open_scene, read_in_pieces, scene_file
from ...codec.run.folder import RunFolder
from ...distributed.model import ShardedModel
from ...splat.backends.parameters import Parameters
from ...splat.backends.registry import get_backend
from ...splat.errors import InputError
from ...splat.gaussians import DETAILS, Vector
from ...splat.io.memory import memory_errors
from ...splat.rendering.framing import Framing, frame_scene
from ...splat.rendering.renderer import Renderer
from ...splat.scene import Pieces
from ...splat.train.settings import MAX_SH_DEGREE
from ..console.progress import say
from ..system import check_environment
from .cameras import SceneCameras, cameras_for
from .run_scenes import last_iteration


@dataclass(frozen=True)
class OpenedScene:
    file: Path
    renderer: Renderer
    framing: Framing
    cameras: list[NamedCamera]
    cameras_source: Path | None = field(default=None, kw_only=True)

    def announce_cameras(self) -> None:
        SceneCameras(self.cameras, self.cameras_source).announce()


def open_to_draw(path: Path, cameras: Path | None, up: Vector | None, backend: str) -> OpenedScene:
    check_environment()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
    chosen, file = get_backend(backend), file_of(path.expanduser())
    with memory_errors():
        scene = open_scene(file)
        found = cameras_for(scene, file, cameras)
        framing = frame_scene(scene, [one.camera for one in found.named], up)
        renderer = Renderer(scene, chosen, framing.near_plane)
    return OpenedScene(file, renderer, framing, found.named, cameras_source=found.source)


def open_spread(
    sharded: ShardedModel | None, path: Path, cameras: Path | None, up: Vector | None, backend: str
) -> OpenedScene:
    """Into `sharded`, if there is one."""
    if sharded is None:
        return open_to_draw(path, cameras, up, backend)
    torch.set_num_threads(1)
    scene = read_in_pieces(file := file_of(path.expanduser()))
    if not len(scene):
        raise InputError(file, "it holds no Gaussians to share out.", "Choose another scene.")
    first = next(scene.pieces())
    if sharded.name == "cuda" and first.sh_degree > MAX_SH_DEGREE:
        say(f"note: GPUs that share a scene draw its harmonics up to degree {MAX_SH_DEGREE} only.")
    sharded.fill(
        Pieces(len(scene), lambda: (Parameters.of(p, p.sh_degree) for p in scene.pieces()))
    )
    sample = sharded.sample({name: getattr(first, name) for name in DETAILS})
    found = cameras_for(sample, file, cameras, renderer_of=partial(sharded.renderer_of, sample))
    framing = frame_scene(sample, [one.camera for one in found.named], up)
    renderer = sharded.renderer_of(sample, framing.near_plane)
    return OpenedScene(file, renderer, framing, found.named, cameras_source=found.source)


def file_of(path: Path) -> Path:
    try:
        return scene_file(path)
    except InputError:
        if saved := last_iteration(path):
            return saved
        if RunFolder(path).checkpoint.exists():
            remedy = "Finish it with train-scene --resume; add --viewer to watch."
            raise InputError(path, "this run has no scene yet.", remedy) from None
        raise

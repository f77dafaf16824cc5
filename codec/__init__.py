"""Scene files, splat video, and the folders of training runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .cameras_json import NamedCamera, read_cameras, write_cameras
from .convert import convert_scene
from .formats import read_scene, write_scene
from .interchange.arrays import SceneWarning
from .mesh.export import audit_mesh, mesh_scene
from .mesh.formats import write_mesh
from .video.folders import decode_video, encode_video
from .video.reader import VideoReader
from .video.writer import VideoWriter

if TYPE_CHECKING:
    from .run.check import check_capture
    from .run.results import write_run
    from .run.scene_run import SceneRun
    from .run.verdict import RunResult
    from .run.video_run import VideoRun

__all__ = [
    "NamedCamera",
    "RunResult",
    "SceneRun",
    "SceneWarning",
    "VideoReader",
    "VideoRun",
    "VideoWriter",
    "audit_mesh",
    "check_capture",
    "convert_scene",
    "decode_video",
    "encode_video",
    "mesh_scene",
    "read_cameras",
    "read_scene",
    "write_cameras",
    "write_mesh",
    "write_run",
    "write_scene",
]

# These are imported on first use, so that reading a file does not wait for the trainers.
_MODULES = {
    "RunResult": ".run.verdict",
    "SceneRun": ".run.scene_run",
    "VideoRun": ".run.video_run",
    "check_capture": ".run.check",
    "write_run": ".run.results",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

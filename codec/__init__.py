"""Scene files and splat video."""

from .cameras_json import write_cameras
from .formats import read_scene, write_scene
from .interchange.arrays import SceneWarning
from .video.reader import VideoReader
from .video.writer import VideoWriter

__all__ = [
    "SceneWarning",
    "VideoReader",
    "VideoWriter",
    "read_scene",
    "write_cameras",
    "write_scene",
]

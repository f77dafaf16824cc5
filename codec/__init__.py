"""Scene files."""

from .cameras_json import write_cameras
from .formats import read_scene, write_scene
from .splat_rows import SceneWarning

__all__ = ["SceneWarning", "read_scene", "write_cameras", "write_scene"]

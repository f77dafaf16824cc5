"""Where a training run keeps its scene."""

from pathlib import Path

from ...codec.run.folder import RunFolder


def last_iteration(folder: Path) -> Path | None:
    """The original trainer's folder has a scene for each iteration that it saved."""
    saved = folder.glob("point_cloud/iteration_*/point_cloud.ply")
    return max(saved, key=lambda file: (len(file.parent.name), file.parent.name), default=None)


def scene_of_run(folder: Path, other: Path) -> Path | None:
    """The scene that was trained in `folder`, unless `other` is that one, or a save on the way."""
    if other.match("point_cloud/iteration_*/point_cloud.ply"):
        return None
    scene = RunFolder(folder).scene
    scene = scene if scene.is_file() else last_iteration(folder)
    return scene if scene and scene.resolve() != other.resolve() else None

"""Finding the videos and the folders of frames in a folder."""

from pathlib import Path

from ...io.video_file import VIDEO_SUFFIXES
from ..files import entries, photos_in


def reels_in(folder: Path) -> dict[str, Path]:
    """By camera name, in name order. Frames may be in a camera's images/. A video comes first."""
    reels: dict[str, Path] = {}
    for path in entries(folder):
        if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
            reels[path.stem] = path
        elif frames := next(filter(photos_in, (path, path / "images")), None):
            reels.setdefault(path.name, frames)
    return dict(sorted(reels.items()))

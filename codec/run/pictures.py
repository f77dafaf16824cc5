"""The folder held-out/, where a run puts each render beside its photo. Users keep pictures there
too, so a run marks its own."""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from ...splat.io.atomic import atomic_file
from ..video.frame_files import frame_stem

PICTURE_EVERY = 10  # frames of a video; the last has pictures too
_KEY = "tilesplat"  # of a text chunk that holds the picture's own name, so a copy is not ours


class _Scored(msgspec.Struct):
    name: str


class _Frame(msgspec.Struct):
    frame: int
    held_out: list[_Scored] = []


class _Metrics(msgspec.Struct):
    train_seconds: float  # which tells it from another tool's
    verdict: str | None = None  # a run without one did not mark its pictures
    held_out: list[_Scored] = []
    per_frame: list[_Frame] = []


class HeldOutPictures:
    def __init__(self, path: Path) -> None:
        self.path = path

    def write(self, photo_name: str, pixels: np.ndarray, replace: bool = False) -> None:
        """Writes under the first free name. With `replace`, it may take a marked picture's name."""
        path = next(
            path
            for path in self._names(photo_name)
            if not os.path.lexists(path) or (replace and self._is_marked(path))
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        mark = PngInfo()
        mark.add_text(_KEY, self._mark(path))
        options = {"compress_level": 1, "compress_type": zlib.Z_RLE, "pnginfo": mark}
        with atomic_file(path) as file:
            Image.fromarray(pixels).save(file, "PNG", **options)

    def written(self, metrics: Path) -> list[Path]:
        """Returns the pictures that runs put here. `metrics` is the last run's metrics.json."""
        found = sorted(path for path in self.path.rglob("*.png") if path.is_file())
        marked = [path for path in found if self._is_marked(path)]
        return marked or sorted(self._listed_in(metrics).intersection(found))

    def _names(self, photo_name: str) -> Iterator[Path]:
        """Yields ever longer names, since a.jpg and a.png are different photos, and a.png may also
        be a file of the user's."""
        path = self.path / photo_name
        return (path.with_name(path.name + ".png" * n) for n in count(path.suffix != ".png"))

    def _mark(self, path: Path) -> str:
        return os.fsencode(path.relative_to(self.path).as_posix()).hex()

    def _is_marked(self, path: Path) -> bool:
        with suppress(OSError, SyntaxError, ValueError), PngImageFile(path) as image:
            return image.info.get(_KEY) == self._mark(path)
        return False

    def _listed_in(self, metrics: Path) -> set[Path]:
        """Returns the pictures of a run of version 1.0, which marked none."""
        try:
            run = msgspec.json.decode(metrics.read_bytes(), type=_Metrics)
        except (OSError, ValueError, RecursionError):
            return set()
        names = [view.name for view in run.held_out]
        frames = [f for f in run.per_frame if f.frame % PICTURE_EVERY == 0] + run.per_frame[-1:]
        names += {frame_picture(view.name, f.frame) for f in frames for view in f.held_out}
        paths: set[Path] = set()
        for name in names if run.verdict is None else ():
            paths.add(next(path for path in self._names(name) if path not in paths))
        return paths


def frame_picture(camera: str, frame: int) -> str:
    return f"{camera}/{frame_stem(frame)}.png"

"""The folder that `train-video` writes."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ...codec.run.folder import RunFolder
from ...codec.run.pictures import HeldOutPictures, frame_picture
from ...codec.video.frame_files import frame_stem
from ...splat.errors import InputError
from ...splat.io.atomic import atomic_files

_FRAME_NAME = re.compile(r"frame_[0-9]{5,}\.ply")


class VideoFolder(RunFolder):
    def frame(self, index: int) -> Path:
        return self.frames / f"{frame_stem(index)}.ply"

    def refuse_to_replace(self) -> None:
        saved = [path for path in (self.state, self.first_checkpoint) if os.path.lexists(path)]
        others = self.cameras, self.metrics, self.pictures, self.scene, self.report
        self._refuse_results([*saved, *self._written(), *others], bool(saved))

    def refuse_other_uses(self) -> None:
        self._refuse_run_of("train-scene", self.checkpoint)
        if os.path.lexists(self.frames) and not self.frames.is_dir():
            raise InputError(
                self.frames, "is a file, and a folder must go here.", "Choose another -o."
            )
        if (frames := self._written()) and not self._has_held_a_run():
            cause = "no run of train-video wrote it, and it would pass for a frame of this one."
            raise InputError(frames[0], cause, "Move it away, or give -o another folder.")

    @contextmanager
    def beginning(self) -> Iterator["VideoFolder"]:
        """Yields where to write the first frame's results. They take the place of its checkpoint,
        and of all of an earlier run, when the block ends. Other files in frames/ stay."""
        with atomic_files(self.path) as stage:
            yield VideoFolder(stage.path)
            first = self.frame(0).relative_to(self.path)
            names = sorted(stage.files(), key=lambda name: name != first)
            scores = [path for path in self._scores() if path != self.report]  # it writes none
            earlier = [self.state, *scores, *reversed(self._written())]
            stage.commit(names, [*earlier, self.first_checkpoint])

    def write_frame_picture(self, camera: str, frame: int, pixels: np.ndarray) -> None:
        """A killed run may have got further than its state, and written it already."""
        HeldOutPictures(self.pictures).write(frame_picture(camera, frame), pixels, replace=True)

    def _has_held_a_run(self) -> bool:
        """Its state is large, and people delete it."""
        with suppress(OSError):
            if b'"per_frame"' in self.metrics.read_bytes():
                return True
        return any(map(os.path.lexists, (self.state, self.first_checkpoint)))

    def _written(self) -> list[Path]:
        return sorted(path for path in self.frames.glob("*") if _FRAME_NAME.fullmatch(path.name))

"""The folder that a training run writes, and the guards on what is already there."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...splat import Gaussians, InputError, View
from ...splat.io.atomic import atomic_file, atomic_files, clear_abandoned
from ...splat.io.staging import claimed_folder, write_json
from ...splat.io.video_file import is_video
from ...splat.scene import InPieces
from ..cameras_json import write_cameras
from ..ply import write_in_pieces
from .pictures import HeldOutPictures


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scene = path / "scene.ply"
        self.cameras = path / "cameras.json"
        self.metrics = path / "metrics.json"
        self.checkpoint = path / "checkpoint.safetensors"
        self.pictures = path / "held-out"
        self.demo_capture = path / "demo-capture"
        self.solved_capture = path / "solved-capture"
        self.report = path / "report.html"
        # These are `train-video`'s.
        self.frames = path / "frames"
        self.first_checkpoint = path / "first-frame.safetensors"  # until that frame is done
        self.state = path / "motion.safetensors"  # from then on

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the folder and keeps other runs out. Takes it away again if it stays empty."""
        with claimed_folder(self.path):
            for folder in self.frames, self.pictures, *self.pictures.rglob("*/"):
                clear_abandoned(folder)
            yield

    def refuse_to_replace(self) -> None:
        files = self.scene, self.checkpoint, self.cameras, self.metrics, self.report
        self._refuse_results([*files, self.pictures], self.checkpoint.exists())

    def refuse_other_uses(self) -> None:
        """What not even --overwrite replaces."""
        self._refuse_run_of("train-video", self.state, self.first_checkpoint)

    def refuse_input(self, capture: Path, views: Sequence[View] = ()) -> None:
        """A run replaces and removes files by their names, and a capture may have such files."""
        output, given = _real(self.path), _real(capture)
        root = given.parent if os.path.isfile(given) and not is_video(given) else given  # noqa: PTH113
        if _is_same(root, output):
            cause = "it is the input, which is never written to."
            raise InputError(self.path, cause, f"Give -o another folder, such as {root / 'run'}.")
        photos = {_real(folder) for folder in {view.path.parent for view in views}}
        strays = (folder for folder in photos if not _is_within(folder, root))
        emptied = _real(self.pictures)
        if (
            any(_is_same(folder, output) for folder in photos)
            or any(_is_within(folder, output) for folder in strays)
            or any(_is_within(folder, emptied) for folder in (root, *photos))
        ):
            cause = "it holds the input's photos, and the input is never written to."
            raise InputError(self.path, cause, "Give -o another folder.")

    def is_exported(self) -> bool:
        """Whether the results are whole, and were written after the checkpoint."""
        try:
            saved = self.checkpoint.stat().st_mtime_ns
            results = self.scene, self.cameras, self.metrics, self.report
            return all(result.stat().st_mtime_ns >= saved for result in results)
        except OSError:
            return False

    def write_scene(
        self, scene: InPieces[Gaussians], views: Iterable[View], obsolete: Sequence[Path] = ()
    ) -> None:
        """With its cameras. An earlier scene's scores go, so that they never pass for its own."""
        with atomic_files(self.path) as stage:
            names = [Path(self.scene.name), Path(self.cameras.name)]
            write_in_pieces(stage.path / self.scene.name, scene)
            write_cameras(stage.path / self.cameras.name, views)
            stage.commit(names, [*self._scores(), *obsolete])

    def write_picture(self, photo_name: str, pixels: np.ndarray) -> None:
        HeldOutPictures(self.pictures).write(photo_name, pixels)

    def write_report(self, page: str) -> None:
        with atomic_file(self.report) as file:
            file.write(page.encode(errors="replace"))  # a file's name may not be Unicode

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        write_json(self.metrics, metrics)

    def _scores(self) -> list[Path]:
        return [self.metrics, self.report, *HeldOutPictures(self.pictures).written(self.metrics)]

    def _refuse_results(self, results: Iterable[Path], can_resume: bool) -> None:
        if result := next(filter(os.path.lexists, results), None):
            resume = "continue it with --resume, " if can_resume else ""
            remedy = f"Choose another folder, {resume}or replace it with --overwrite."
            raise InputError(result, "an earlier result is already here.", remedy)

    def _refuse_run_of(self, command: str, *states: Path) -> None:
        if any(map(os.path.lexists, states)):
            cause = f"it holds a run of {command}, whose results would mix with this one's."
            raise InputError(self.path, cause, "Give -o another folder.")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def _is_within(path: Path, folder: Path) -> bool:
    return any(_is_same(above, folder) for above in (path, *path.parents))


def _is_same(one: Path, other: Path) -> bool:
    """Two spellings may be one folder, as on a disk that ignores case."""
    try:
        return one == other or one.samefile(other)
    except OSError:
        return False

"""A video's resumable run: the first frame in full, and then each frame from the one before."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from statistics import fmean
from threading import Event
from typing import Any

from ...splat import View
from ...splat.backends.registry import get_fused_backend
from ...splat.backends.step import Loss
from ...splat.datasets.files import name_list
from ...splat.datasets.video.load import Footage, load_footage
from ...splat.dynamic.state import State
from ...splat.dynamic.trainer import Frame, VideoTrainer, fitted_count
from ...splat.errors import InputError, argument, path_argument
from ...splat.io.memory import memory_errors
from ...splat.notes import Note, log_notes, status
from ...splat.rendering.evaluation import score
from ...splat.train.checkpoint import Checkpoint, read_checkpoint
from ...splat.train.densify.strategies import Strategy
from ...splat.train.trainer import Progress
from ..cameras_json import write_cameras
from ..formats import write_scene
from .cluster import Cluster
from .folder import VideoFolder
from .gallery import sample_views
from .memory import refuse_too_large, refuse_too_many
from .options import VideoOptions, hyperparameters_of
from .run import Run, RunStopped, lpips_for
from .saving import Saver
from .verdict import BASELINE_VIEWS, Grade, RunResult, Scores, verdict_on
from .video_metrics import Figures, FrameMetrics, read_resumable_state, score_frame

CHECKPOINT_INTERVAL = 30.0  # seconds of the first frame: the most that a crash can lose


class VideoRun(Run):
    """Trains footage into the folder `output`, as `train-video` does. `options` are its flags.

    Entering the run loads the footage. Then `steps` trains the first frame, `frames` trains and
    writes each frame, and `finish` does whatever is left and gives the verdict.
    """

    trainer: VideoTrainer  # once the run is open

    def __init__(
        self,
        footage: str | PathLike[str] | None = None,
        *,
        output: str | PathLike[str],
        resume: bool = False,
        overwrite: bool = False,
        losses: Iterable[Loss] = (),
        strategy: Strategy | str | None = None,
        **options: Any,
    ) -> None:
        if not (footage or resume):
            raise InputError(argument("footage"), "none is given.", "Name the footage's folder.")
        if isinstance(options.get("backend"), Cluster):
            cause = "a video is trained on one device."
            raise InputError(argument("backend"), cause, "Give a back end's name.")
        self._given = self._options = VideoOptions.of(capture=footage, strategy=strategy, **options)
        self._losses, self._strategy, self._config = losses, strategy, options.get("config")
        self.folder = VideoFolder(path_argument("output", output))
        super().__init__(self.folder, self._options, resume, overwrite)

    def steps(self, *, stop: Event | None = None) -> Iterator[Progress]:
        """Trains what is left of the first frame, unless `stop` is set, and saves a checkpoint."""
        self._require_open()
        if not (saver := self._saver):
            return
        stop = stop or Event()
        with memory_errors():
            saver.save()
            for progress in self.trainer.steps():
                if stop.is_set():
                    break
                yield progress
                saver.save_if_due()
            try:
                saver.save()
            except OSError as error:
                saver.wait_and_save(error, stop)
        if self.trainer.first and self.trainer.first.finished:
            self._saver = None

    def frames(self, *, stop: Event | None = None) -> Iterator[Figures]:
        """Trains and writes the frames that are left, until `stop` is set. Yields each one's entry
        of `per_frame` in metrics.json."""
        self._require_open()
        stop = stop or Event()
        if not stop.is_set():
            for _ in self.steps(stop=stop):
                pass
        if (first := self.trainer.first) and not first.finished:
            return
        self._saver = None
        began = time.perf_counter() - (first.state.seconds if first else 0)
        with memory_errors(), closing(self.trainer.frames(stop.is_set)) as frames:
            for frame in frames:
                self._log_new_notes()
                self._latest_views = frame.training_views
                if frame.number:
                    figures = self._write_frame(self.folder, frame, began)
                else:
                    with self.folder.beginning() as new:
                        write_cameras(new.cameras, self.trainer.footage.first.views)
                        figures = self._write_frame(new, frame, began)
                if self._metrics.is_due:
                    self._write_metrics()
                yield figures
                began = time.perf_counter()

    def finish(self, *, stop: Event | None = None) -> RunResult:
        """Trains whatever is left, and gives the verdict. Outside a `with` block, it opens and
        closes the run itself. If `stop` is set meanwhile, it saves and raises RunStopped."""
        with self._opened():
            for _ in self.frames(stop=stop):
                pass
            return self._result()

    def _open(self, stack: ExitStack) -> None:
        start = self._read_saved() if self.can_resume else None
        options, settings = self._options, self._options.settings()
        saved = start.settings if isinstance(start, Checkpoint) else None
        settings = replace(settings, hyperparameters=hyperparameters_of(self._config, saved))
        backend = get_fused_backend(options.value("backend"), "train video", training=True)
        if on_host := backend.device.type == "cpu":
            refuse_too_many(settings, remedy="Give fewer.")
        footage = self._load()
        self.folder.refuse_input(Path(options.capture or ""), footage.first.views)
        if on_host:
            refuse_too_large(footage.first.views)
        self._lpips = lpips_for(options, footage.first.held_out_views)
        preset = options.chosen_preset
        count = settings.max_gaussians or fitted_count(
            footage.first, settings.steps or preset.steps
        )
        self.trainer = VideoTrainer(
            footage,
            replace(settings, max_gaussians=count),
            start,
            frame_steps=options.frame_steps or preset.frame_steps,
            losses=self._losses,
            strategy=self._strategy or options.strategy,
            backend=backend,
        )
        first = self.trainer.first
        self._saver = first and Saver(first, self._write_checkpoint, CHECKPOINT_INTERVAL)
        unwritten = start.command["per_frame"] if isinstance(start, State) else ()
        self._metrics = FrameMetrics(self.folder, unwritten)
        self._latest_views: list[View] = []  # of the last frame that was trained since opening
        self._logged_notes = 0
        self._log_new_notes()

    def _result(self) -> RunResult:
        done, count = self.trainer.frames_done, len(self.trainer.footage)
        metrics = self._write_metrics() if done else {}
        if done < count:
            raise RunStopped(f"Stopped after {done} of {count} frames, and saved.")
        if not (views := self._latest_views):
            return RunResult(self.folder.path, metrics, verdict=None)
        renderer, sample = self.trainer.renderer(), sample_views(views, BASELINE_VIEWS)
        fit = fmean(score(renderer, view, quick=True).psnr for view in sample)
        steps = metrics["per_frame"][0]["steps"]
        scores = Scores.of(renderer, views, sample, fit, metrics.get("psnr"), steps)
        notes = map(Note.of, self.trainer.footage.first.notes)
        output = self.folder.path
        result = verdict_on(output, metrics, scores, notes)
        command = ["encode-video", output, "-o", output / "video.tsvideo"]
        if result.verdict == Grade.unfinished:  # a finished first frame cannot be trained further
            flags = replace(self._options, steps=scores.enough_steps, seconds=None).as_flags()
            command = ["train-video", self._options.capture, "-o", output, "--overwrite", *flags]
        return replace(result, next_command=tuple(command))

    def _read_saved(self) -> State | Checkpoint:
        """Reads what was saved, and adds its stored options to those that were given."""
        folder, fixed = self.folder, ()
        if folder.first_checkpoint.is_file():  # then any state is that of the run which it replaces
            path, saved = folder.first_checkpoint, read_checkpoint(folder.first_checkpoint)
        elif folder.state.is_file():
            path, saved = folder.state, read_resumable_state(folder)
            fixed = "steps", "seconds", "up", "config"
            written = map(folder.frame, range(saved.frame_state.frame + 1))
            if gone := [file.name for file in written if not file.is_file()]:
                log_notes(f"Earlier frames are missing: {name_list(gone)}.")
        else:
            raise self._nothing_to_resume(folder.state, "run")
        self._options = self._given.resuming(saved.command.get("options", {}), path, fixed)
        return saved

    def _load(self) -> Footage:
        options = self._options
        status.info("Reading the footage")
        footage = load_footage(
            Path(options.capture or ""),
            frames=options.frames,
            downscale=options.downscale,
            max_side=options.chosen_preset.max_side,
            hold_out=bool(options.hold_out),
        )
        log_notes(*footage.first.notes)
        return replace(footage, first=replace(footage.first, up=options.up or footage.first.up))

    def _stored_options(self) -> dict[str, Any]:
        """The SH degree is always stored, since a video's default is not a scene's."""
        return {"sh_degree": self._options.value("sh_degree")} | self._options.stored()

    def _write_checkpoint(self) -> None:
        self.trainer.save(self.folder.first_checkpoint, command={"options": self._stored_options()})
        self.can_resume = True

    def _write_frame(self, folder: VideoFolder, frame: Frame, began: float) -> Figures:
        """The state is written after the frame, so every frame that it counts as done is there."""
        trainer = self.trainer
        folder.frames.mkdir(exist_ok=True)
        write_scene(folder.frame(frame.number), trainer.scene())
        is_last = frame.number + 1 == len(trainer.footage)
        scores = score_frame(trainer.renderer(), frame, folder, is_last, self._lpips)
        seconds = time.perf_counter() - began
        figures = {"frame": frame.number, "seconds": seconds, **frame.figures, **scores}
        self._metrics.unwritten.append(figures)
        command = {"options": self._stored_options(), "per_frame": self._metrics.unwritten}
        trainer.save(folder.state, command=command)
        figures["seconds"] = time.perf_counter() - began
        return figures

    def _write_metrics(self) -> Figures:
        trainer = self.trainer
        count = len(trainer.state().frame_state.values)
        return self._metrics.write(count, trainer.footage.fps, trainer.backend_name)

    def _log_new_notes(self) -> None:
        notes = self.trainer.notes()
        log_notes(*notes[self._logged_notes :])
        self._logged_notes = len(notes)

"""One run of `train-video`: the first frame in full, then each from the one before."""

import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from threading import Event

import torch
from typer import Exit

from ...codec import write_cameras, write_scene
from ...splat import InputError, View
from ...splat.backends.steppers import make_stepper
from ...splat.datasets.files import name_list
from ...splat.datasets.video.load import Footage, load_footage
from ...splat.dynamic.state import State, write_state
from ...splat.dynamic.trainer import Frame, VideoTrainer
from ...splat.io.memory import memory_errors
from ...splat.io.shell import command_line
from ...splat.rendering.evaluation import score
from ...splat.train.checkpoint import Checkpoint, read_checkpoint
from ..console.interruption import deferred_interruption
from ..console.progress import Meter, amount, duration, say
from ..report.advice import with_remedies
from ..report.gallery import spread_sample
from ..report.geometry import shape_agreement
from ..report.verdict import BASELINE_VIEWS, Grade, Scores, Verdict, conclude, flat_psnr, verdict_on
from ..system import check_environment
from ..training.memory_estimate import refuse_too_large, refuse_too_many
from ..training.saving import advising
from .first_frame import first_settings, saver_of, settings_of, train_first
from .folder import VideoFolder
from .options import VideoOptions
from .record import Figures, Record, resumed_state, scores


def run_video_training(
    options: VideoOptions, output: Path, *, resume: bool, overwrite: bool
) -> None:
    check_environment()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
    folder = VideoFolder(output)
    if options.first.capture:
        folder.refuse_input(Path(options.first.capture))
    resuming = command_line(["train-video", "-o", output, "--resume"])
    with folder.claimed(), memory_errors():
        folder.refuse_other_uses()
        if not (resume or overwrite):
            folder.refuse_to_replace()
        options, saved = _resumed(options, folder) if resume else (options.starting(), None)
        run = _Run(options, folder, saved)
        advice = advising(resuming, lambda: resume or run.has_begun)
        with deferred_interruption() as interrupted, advice, memory_errors():
            state = run.train(saved, interrupted)
            metrics = state and run.write_metrics(state)
        done = state.frame_state.frame + 1 if state else 0
        if not metrics or done < len(run.footage):
            say(f"Stopped after {done} of {len(run.footage)} frames, and saved. To continue:")
            say("  " + resuming)
            raise Exit(1)
        if state is saved:
            say(f"The run is finished, at {amount(done, 'frame')}.")
            say("To go on, give a larger --frames.")
    summary = f"{amount(metrics['frames'], 'frame')} of {metrics['gaussians']:,} Gaussians"
    print(f"{folder.frames}: {summary} in {metrics['train_seconds']:.1f} s")
    if "psnr" in metrics:
        print(f"{folder.pictures}: PSNR {metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f}")
    if state and (verdict := run.verdict(state, metrics)):
        if verdict.grade is Grade.unfinished:  # a finished first frame cannot be trained on
            conclude(verdict, ["train-video", options.first.capture, "-o", output, "--overwrite"])
        else:
            conclude(verdict, ["encode-video", output, "-o", output / "video.tsvideo"])


def _resumed(options: VideoOptions, folder: VideoFolder) -> tuple[VideoOptions, State | Checkpoint]:
    if folder.first_checkpoint.is_file():  # then a state is that of the run which it replaces
        path, saved = folder.first_checkpoint, read_checkpoint(folder.first_checkpoint)
    elif folder.state.is_file():
        path, saved = folder.state, resumed_state(folder)
        if gone := [
            f for f in map(folder.frame, range(saved.frame_state.frame + 1)) if not f.is_file()
        ]:
            say(f"note: Earlier frames are missing: {name_list([path.name for path in gone])}.")
    else:
        remedy = "Check -o, or leave --resume out to start a run."
        raise InputError(folder.state, "there is no run to resume.", remedy)
    given = saved.command.get("options", {})
    return options.resuming(given, path, isinstance(saved, State)), saved


class _Run:
    def __init__(
        self, options: VideoOptions, folder: VideoFolder, saved: State | Checkpoint | None
    ) -> None:
        self._options, self._folder, self._settings = options, folder, settings_of(options)
        self._stepper = make_stepper(options.first.backend or "auto")
        if on_host := self._stepper.device.type == "cpu":
            refuse_too_many(self._settings, "Give fewer.")
        unwritten = saved.command["per_frame"] if isinstance(saved, State) else ()
        self._record = Record(folder, unwritten)
        self.footage = _load(options)
        self._capture = replace(self.footage.first, up=options.first.up or self.footage.first.up)
        folder.refuse_input(Path(options.first.capture or ""), self._capture.views)
        if on_host:
            refuse_too_large(self._capture)
        self._notes_said = 0
        self.has_begun = False  # whether --resume would go on with this run
        self._latest: list[View] = []  # the training views of the last frame trained, evened out

    def train(self, saved: State | Checkpoint | None, interrupted: Event) -> State | None:
        """None if the first frame is interrupted."""
        options, folder, began = self._options, self._folder, time.perf_counter()
        self._trainer = trainer = VideoTrainer(
            replace(self.footage, first=self._capture),
            first_settings(options, self._capture),
            saved,
            frame_steps=options.frame_steps or options.preset.frame_steps,
            backend=self._stepper.name,
        )
        state, count = saved if isinstance(saved, State) else None, len(self.footage)
        self._say_notes()
        if first := trainer.first:
            saver = saver_of(first, options, folder)
            saver.save()
            self.has_begun = True
            train_first(trainer, saver, interrupted)
            if not first.finished:
                return None
            began -= saved.state.seconds if isinstance(saved, Checkpoint) else 0
        with closing(trainer.frames(interrupted.is_set)) as frames, Meter("Frames") as meter:
            for frame in frames:
                self._say_notes()
                if frame.number:
                    state = self._save(folder, frame, began)
                    figures = state.command["per_frame"][-1]
                    meter.show((frame.number + 1) / count, lambda f=figures: _describe(f, count))
                else:
                    with folder.beginning() as new:
                        write_cameras(new.cameras, self._capture.views)
                        state = self._save(new, frame, began)
                if self._record.is_due:
                    self.write_metrics(state)
                began = time.perf_counter()
        return state

    def _say_notes(self) -> None:
        for note in self._trainer.notes()[self._notes_said :]:
            say(f"note: {note}")
            self._notes_said += 1

    def write_metrics(self, state: State) -> Figures:
        return self._record.write(
            len(state.frame_state.values), self.footage.fps, self._stepper.name
        )

    def verdict(self, state: State, metrics: Figures) -> Verdict | None:
        """None if this command trained no frame."""
        if not (sample := spread_sample(self._latest, BASELINE_VIEWS)):
            return None
        renderer = self._trainer.renderer()
        steps = metrics["per_frame"][0]["steps"]
        found = Scores(
            fit=fmean(score(renderer, view).psnr for view in sample),
            flat=flat_psnr(sample),
            held_out=metrics.get("psnr"),
            steps=steps,
            passes=steps / len(self._latest),
            shape=shape_agreement(renderer, self._latest),
        )
        return verdict_on(found, [n for n in with_remedies(self._capture.notes) if n.remedy])

    def _save(self, folder: VideoFolder, frame: Frame, began: float) -> State:
        """The state goes after the frame, so whatever it counts as done is there."""
        trainer, number, self._latest = self._trainer, frame.number, frame.training_views
        folder.frames.mkdir(exist_ok=True)
        write_scene(folder.frame(number), trainer.scene())
        is_last = number + 1 == len(self.footage)
        scored = scores(trainer.renderer(), frame.held_out_views, folder, number, is_last)
        figures = {
            "frame": number,
            "seconds": time.perf_counter() - began,
            **frame.figures,
            **scored,
        }
        self._record.unwritten.append(figures)
        command = {"options": self._options.given(), "per_frame": [*self._record.unwritten]}
        write_state(folder.state, state := replace(trainer.state(), command=command))
        figures["seconds"] = time.perf_counter() - began
        return state


def _load(options: VideoOptions) -> Footage:
    say("Reading the footage")
    footage = load_footage(
        Path(options.first.capture or ""),
        frames=options.frames,
        downscale=options.first.downscale,
        max_side=options.preset.max_side,
        hold_out=bool(options.first.eval),
    )
    for note in footage.first.notes:
        say(f"note: {note}")
    return footage


def _describe(figures: Figures, count: int) -> str:
    done = figures["frame"] + 1
    quality = f"  {figures['psnr']:.2f} dB" if "psnr" in figures else ""
    left = duration(figures["seconds"] * (count - done))
    return f"{done} of {count}  {figures['moved']:,} Gaussians moved{quality}  {left} left"

"""One run of `train-video`: the first frame in full, then each from the one before."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from statistics import fmean
from threading import Event

import numpy as np
import torch
from typer import Exit

from ...codec import write_cameras, write_scene
from ...splat import InputError, View
from ...splat.backends.steppers import make_stepper
from ...splat.datasets.capture import is_from_other_loader, same_views, views_digest
from ...splat.datasets.files import name_list
from ...splat.datasets.video.load import Footage, load_footage
from ...splat.datasets.video.sources import MissingFrame
from ...splat.dynamic.color_calibration import color_corrected, estimate_gains
from ...splat.dynamic.compositor import FrameContext, stages_named
from ...splat.dynamic.dome import DomeConstraint
from ...splat.dynamic.frame_optimizer import FrameOptimizer
from ...splat.dynamic.state import State, write_state
from ...splat.io.memory import memory_errors
from ...splat.io.shell import command_line
from ...splat.rendering.evaluation import score
from ...splat.train.checkpoint import Checkpoint, read_checkpoint
from ...splat.train.resume import shows_views
from ..console.interruption import deferred_interruption
from ..console.progress import Meter, amount, duration, say
from ..report.advice import with_remedies
from ..report.gallery import spread_sample
from ..report.geometry import shape_agreement
from ..report.verdict import BASELINE_VIEWS, Grade, Scores, Verdict, conclude, flat_psnr, verdict_on
from ..system import check_environment
from ..training.memory_estimate import refuse_too_large, refuse_too_many
from ..training.saving import advising
from .first_frame import prepare_first, saver_of, settings_of, train_first
from .folder import VideoFolder
from .options import VideoOptions
from .record import Figures, Record, resumed_state, scores

_USUAL_LOSS = 0.05  # of a trained frame; a state records only that of the parts that moved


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
            state = saved if isinstance(saved, State) else run.first_frame(saved, interrupted)
            state = state and run.later_frames(state, interrupted)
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
        self.has_begun = False  # whether --resume would go on with this run
        self._latest: list[View] = []  # the training views of the last frame trained, evened out

    def first_frame(self, start: Checkpoint | None, interrupted: Event) -> State | None:
        """None if it is interrupted."""
        folder, capture, began = self._folder, self._capture, time.perf_counter()
        first, gains = prepare_first(self._options, capture, self._stepper, start)
        saver = saver_of(first, self._options, folder)
        saver.save()
        self.has_begun = True
        train_first(first, saver, interrupted)
        trainer, position = first.trainer, first.trainer.state
        if not trainer.finished:
            return None
        optimizer, self._latest = self._optimizer(position.near_plane), [*trainer.capture.views]
        memory = optimizer.begin(trainer.scene(), first.spares, trainer.capture.views)
        state = State(memory, gains, position.near_plane, views_digest(capture.training_views), {})
        figures = {"steps": position.step, "train_seconds": position.seconds, "loss": position.loss}
        began -= start.state.seconds if start else 0
        with folder.beginning() as new:
            write_cameras(new.cameras, capture.views)
            state = self._save(new, optimizer, state, capture.held_out_views, figures, began)
        self.write_metrics(state)
        return state

    def later_frames(self, state: State, interrupted: Event) -> State:
        optimizer, count = self._optimizer(state.near_plane), len(self.footage)
        state = self._on_this_rig(state, optimizer)
        frames = self.footage.frames(state.frame_state.frame + 1)
        with closing(frames), Meter("Frames") as meter:
            while not interrupted.is_set():
                began = time.perf_counter()
                if (views := _next_frame(frames, interrupted)) is None:
                    break
                state = self._advance(optimizer, state, views, began)
                if self._record.is_due:
                    self.write_metrics(state)
                figures, done = state.command["per_frame"][-1], state.frame_state.frame + 1
                meter.show(done / count, lambda f=figures: _describe(f, count))
        return state

    def _on_this_rig(self, state: State, optimizer: FrameOptimizer) -> State:
        """A state that another version saved may be of this footage, and yet of other views."""
        training = self._capture.training_views
        digest, frame = views_digest(training), state.frame_state.frame
        if same_views(state.rig, digest) and state.fits([view.camera for view in training]):
            return state
        if is_from_other_loader(state.rig) and frame < len(self.footage):
            gains = state.gains
            if len(gains) != len(training):
                gains = estimate_gains(self._capture, np.random.default_rng(self._settings.seed))
            with closing(self.footage.frames(frame)) as frames:
                pairs = zip(next(frames), self._capture.views, strict=True)
            seen = [v if isinstance(v, View) else first for v, first in pairs if not first.held_out]
            views = [*map(color_corrected, seen, gains)]
            if shows_views(optimizer.renderer(state.frame_state.values), views, _USUAL_LOSS):
                memory = optimizer.seen_through(state.frame_state, views)
                return replace(state, frame_state=memory, gains=gains, rig=digest)
        cause = "its cameras are not those that the run began with."
        remedy = "Resume with the original footage, or start a new run."
        raise InputError(self.footage.source, cause, remedy)

    def write_metrics(self, state: State) -> Figures:
        return self._record.write(
            len(state.frame_state.values), self.footage.fps, self._stepper.name
        )

    def verdict(self, state: State, metrics: Figures) -> Verdict | None:
        """None if this command trained no frame."""
        if not (sample := spread_sample(self._latest, BASELINE_VIEWS)):
            return None
        renderer = self._optimizer(state.near_plane).renderer(state.frame_state.values)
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

    def _advance(
        self,
        optimizer: FrameOptimizer,
        state: State,
        views: Sequence[View | MissingFrame],
        began: float,
    ) -> State:
        frame, feeds = state.frame_state.frame + 1, self.footage.streams
        training = [view for view, feed in zip(views, feeds, strict=True) if not feed.held_out]
        if 2 * len(reasons := [v.reason for v in training if isinstance(v, MissingFrame)]) >= len(
            training
        ):
            cause = f"frame {frame} is lost in {len(reasons)} cameras: {name_list(reasons, 2)}."
            remedy = "The frames before it are saved. Restore it, and go on with --resume."
            raise InputError(self.footage.source, cause, remedy)
        lost = {
            f.name: v.reason
            for v, f in zip(views, feeds, strict=True)
            if isinstance(v, MissingFrame)
        }
        for name, reason in lost.items():
            if name not in state.command["per_frame"][-1].get("lost", ()):
                say(f"note: Frame {frame} goes without camera {name}: {reason}.")

        started = time.perf_counter()
        evened = [
            None if isinstance(view, MissingFrame) else color_corrected(view, gain)
            for view, gain in zip(training, state.gains, strict=True)
        ]
        memory, report = optimizer.advance(state.frame_state, evened)
        self._latest = [view for view in evened if view]
        figures = {**asdict(report), "train_seconds": time.perf_counter() - started}
        figures |= {"lost": list(lost)} if lost else {}
        held_out = [view for view in views if isinstance(view, View) and view.held_out]
        state = replace(state, frame_state=memory)
        return self._save(self._folder, optimizer, state, held_out, figures, began)

    def _save(
        self,
        folder: VideoFolder,
        optimizer: FrameOptimizer,
        state: State,
        held_out: list[View],
        figures: Figures,
        began: float,
    ) -> State:
        """The state goes after the frame, so whatever it counts as done is there."""
        frame = state.frame_state.frame
        renderer = optimizer.renderer(state.frame_state.values)
        folder.frames.mkdir(exist_ok=True)
        write_scene(folder.frame(frame), optimizer.scene(state.frame_state.values.cpu()))
        scored = scores(renderer, held_out, folder, frame, frame + 1 == len(self.footage))
        figures = {"frame": frame, "seconds": time.perf_counter() - began, **figures, **scored}
        self._record.unwritten.append(figures)
        per_frame = [*self._record.unwritten]
        state = replace(state, command={"options": self._options.given(), "per_frame": per_frame})
        write_state(folder.state, state)
        figures["seconds"] = time.perf_counter() - began
        return state

    def _optimizer(self, near_plane: float) -> FrameOptimizer:
        capture, settings = self._capture, self._settings
        dome = DomeConstraint.of([view.camera for view in capture.training_views], capture.up)
        context = FrameContext(
            stages_named(self._stepper.name), near_plane, settings.background, dome
        )
        details = {
            "origin": capture.origin,
            "up": capture.up,
            "home": capture.training_views[0].camera,
        }
        steps = self._options.frame_steps or self._options.preset.frame_steps
        return FrameOptimizer(context, details, steps, settings.seed)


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


def _next_frame(
    frames: Iterator[list[View | MissingFrame]], interrupted: Event
) -> list[View | MissingFrame] | None:
    """Ctrl-C ends the video decoders too, so what they give after it means nothing."""
    try:
        views = next(frames, None)
    except InputError:
        if not interrupted.is_set():
            raise
        return None
    return None if interrupted.is_set() else views


def _describe(figures: Figures, count: int) -> str:
    done = figures["frame"] + 1
    quality = f"  {figures['psnr']:.2f} dB" if "psnr" in figures else ""
    left = duration(figures["seconds"] * (count - done))
    return f"{done} of {count}  {figures['moved']:,} Gaussians moved{quality}  {left} left"

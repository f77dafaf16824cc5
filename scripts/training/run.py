"""One run of `train-scene`: load, train, save, score."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event

import torch
from typer import Exit

from ...codec.run.folder import RunFolder
from ...distributed.model import ShardedModel
from ...splat import Gaussians, InputError
from ...splat.backends.steppers import make_stepper
from ...splat.io.memory import memory_errors, runs_out_of_memory
from ...splat.io.shell import command_line
from ...splat.scene import InPieces
from ...splat.train.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from ...splat.train.model import OneDevice
from ...splat.train.settings import Settings
from ...splat.train.trainer import Progress, Trainer
from ..console.interruption import deferred_interruption
from ..console.progress import Meter, say
from ..flags.spread import Spread
from ..flags.viewer import ViewerOptions
from ..report.history import History, Probe
from ..report.run import Run
from ..report.verdict import conclude
from ..system import check_environment
from .capture import capture_of, given_solve
from .export import export
from .initial_scene import naming_initial_scene, read_initial_scene
from .memory_estimate import refuse_initial_scene, refuse_too_large, refuse_too_many
from .options import RunOptions
from .progress import describe_progress
from .saving import Saver, advising
from .settings import settings_of

CHECKPOINT_INTERVAL = 60.0  # seconds: the most that a crash can lose


def run_training(
    options: RunOptions,
    output: Path,
    viewer: ViewerOptions | None,
    spread: Spread,
    *,
    resume: bool,
    overwrite: bool,
) -> None:
    check_environment()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
    folder = RunFolder(output)
    if options.capture:
        folder.refuse_input(Path(options.capture))
    with folder.claimed(), memory_errors(), ExitStack() as stack:
        again = ["train-scene", "-o", output, "--resume", *spread.flags()]
        resuming = command_line(again + ["--viewer"] * bool(viewer))
        folder.refuse_other_uses()
        if not (resume or overwrite):
            folder.refuse_to_replace()
        new_up = options.up is not None
        options, start = _resumed(options, folder) if resume else (options, None)
        settings = settings_of(options)
        sharded = stack.enter_context(spread.scene(options.backend or "auto", output, trains=True))
        run = _prepare(options, settings, folder, start, sharded, spread)
        trainer = run.trainer
        if trainer.finished and folder.is_exported() and not new_up:
            say(f"The run is finished, at step {trainer.state.step}, and its results are here.")
            say(f"{folder.report} has its verdict. To train on, give a larger --steps or --time.")
            return
        saver = Saver(trainer, partial(_write_checkpoint, run, folder), CHECKPOINT_INTERVAL, resume)
        advice = advising(resuming, lambda: saver.has_checkpoint)
        with deferred_interruption() as interrupted, advice, memory_errors():
            if sharded is not None and not resume:  # more processes are more to fail
                saver.save()
            _train(run, folder, viewer, saver, interrupted)
            exported = trainer.finished and export(run, folder, interrupted)
        if not exported:
            say(f"Stopped at step {trainer.state.step}, and saved. To continue:")
            say("  " + resuming)
            raise Exit(1)
    metrics, result = exported
    print(f"{folder.scene}: {metrics['gaussians']:,} Gaussians in {metrics['train_seconds']:.1f} s")
    if "psnr" in metrics:
        print(f"{folder.pictures}: PSNR {metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f}")
    if aligned := metrics.get("aligned_psnr"):
        print(f"With each held-out photo's own exposure and pose fitted: PSNR {aligned:.2f} dB")
    print(f"{folder.report}: the verdict, views, curves and cameras")
    conclude(result.verdict, result.next_command(output))


def _resumed(options: RunOptions, folder: RunFolder) -> tuple[RunOptions, Checkpoint]:
    if not folder.checkpoint.is_file():
        remedy = "Check -o, or leave --resume out to start a run."
        raise InputError(folder.checkpoint, "there is no checkpoint to resume.", remedy)
    checkpoint = read_checkpoint(folder.checkpoint)
    return options.resuming(checkpoint.command, folder.checkpoint), checkpoint


def _prepare(
    options: RunOptions,
    settings: Settings,
    folder: RunFolder,
    start: InPieces[Gaussians] | Checkpoint | None,
    sharded: ShardedModel | None,
    spread: Spread,
) -> Run:
    history = History.of(start.command if isinstance(start, Checkpoint) else {})
    model = OneDevice(make_stepper(options.backend or "auto")) if sharded is None else sharded
    on_host = model.device.type == "cpu"
    if on_host and spread.fills_this_machine():
        refuse_too_many(settings, workers=spread.workers or 1)
    if options.init and start is None:
        start = read_initial_scene(Path(options.init), whole=sharded is None)
        if spread.fills_this_machine():
            refuse_initial_scene(options.init, len(start), settings)
    was_solved = bool(start.command.get("solved")) if isinstance(start, Checkpoint) else None
    capture, solved = capture_of(options, folder, was_solved)
    if on_host:
        refuse_too_large(capture)
    if options.up:
        capture = replace(capture, up=options.up)
    with naming_initial_scene(options.init):
        trainer = Trainer(capture, settings, start, model=model)
    return Run(trainer, options, history, solved, solved or given_solve(options))


def _train(
    run: Run, folder: RunFolder, viewer: ViewerOptions | None, saver: Saver, interrupted: Event
) -> None:
    """Until it is finished or interrupted. Either way it leaves a checkpoint."""
    trainer = run.trainer
    with _watching(trainer, folder, viewer, saver.save, interrupted) as between_steps:
        run_steps(run, between_steps, saver, interrupted)
        try:
            saver.save()
        except OSError as error:
            if trainer.finished and _rescue_scene(trainer, folder, saver):
                error.add_note(f"The trained scene is whole, in {folder.scene}, but has no scores.")
                raise
            saver.wait_and_save(error, interrupted)
    for note in trainer.notes():
        say(f"note: {note}")


def run_steps(
    run: Run, between_steps: Callable[[Progress], None], saver: Saver, interrupted: Event
) -> None:
    probe = Probe(run.trainer, run.history)
    with Meter("Training") as meter:
        for progress in run.trainer.steps():
            run.history.add(progress)
            between_steps(progress)
            if interrupted.is_set():
                break
            probe.offer(progress)
            meter.show(progress.done, lambda p=progress: describe_progress(p))
            saver.save_if_due()


def _write_checkpoint(run: Run, folder: RunFolder) -> None:
    command = run.options.given() | run.history.saved() | {"solved": bool(run.solved)}
    checkpoint = replace(run.trainer.checkpoint(), command=command)
    write = partial(write_checkpoint, folder.checkpoint, checkpoint)
    if runs_out_of_memory(write):
        run.trainer.model.release()
        write()


def _rescue_scene(trainer: Trainer, folder: RunFolder, saver: Saver) -> bool:
    """It is smaller than its checkpoint, so it may fit where that does not."""
    replaced_run = [] if saver.has_checkpoint else [folder.checkpoint]
    try:
        folder.write_scene(trainer.scene_in_pieces(), trainer.views(), replaced_run)
    except OSError:
        return False
    return True


@contextmanager
def _watching(
    trainer: Trainer,
    folder: RunFolder,
    viewer: ViewerOptions | None,
    save: Callable[[], object],
    interrupted: Event,
) -> Iterator[Callable[[Progress], None]]:
    """Yields what to call after each step."""
    if viewer is None:
        yield lambda _: None
        return
    from ...viewer.studio.live import LiveRun

    run = LiveRun(trainer, folder.scene, save, say)
    with viewer.studio(run) as studio:
        yield lambda progress: run.between_steps(progress, studio, interrupted)
        run.end(studio)

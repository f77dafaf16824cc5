"""What the commands that train print: their progress, how to resume, and their results."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from typer import Exit

from ...codec.run.run import Run, RunStopped
from ...codec.run.verdict import RunResult
from ...splat.errors import WorkerError
from ...splat.io.memory import memory_errors
from ...splat.io.shell import command_line
from ...splat.notes import duration
from ...splat.train.trainer import Progress
from .progress import Meter, say


def show_steps(
    title: str, steps: Iterable[Progress], each: Callable[[Progress], None] | None = None
) -> None:
    """Runs the steps under a progress meter, and calls `each` after every one."""
    with Meter() as meter:
        for progress in steps:
            if each:
                each(progress)
            meter.show(title, progress.done, partial(_describe_step, progress))


def show_frames(frames: Iterable[dict], count: int) -> None:
    with Meter() as meter:
        for figures in frames:
            if figures["frame"]:  # the first frame has a meter of its own
                done = (figures["frame"] + 1) / count
                meter.show("Frames", done, partial(_describe_frame, figures, count))


@contextmanager
def advising(run: Run, resuming: Iterable[object]) -> Iterator[None]:
    """If the block is stopped or fails, tells the command that goes on from what was saved."""
    command = command_line(resuming)
    advice = f"To go on from the last checkpoint: {command}"
    try:
        with memory_errors():
            yield
    except RunStopped as stopped:
        say(f"{stopped} To continue:\n  {command}")
        raise Exit(1) from None
    except (WorkerError, OSError, MemoryError) as error:
        if not run.can_resume:
            raise
        if isinstance(error, WorkerError):
            raise WorkerError(error.cause, advice) from error
        error.add_note(advice)
        raise


def print_scores(pictures: object, metrics: dict) -> None:
    if "psnr" in metrics:
        lpips = f", LPIPS {metrics['lpips']:.3f}" if "lpips" in metrics else ""
        print(f"{pictures}: PSNR {metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f}{lpips}")
    if aligned := metrics.get("aligned_psnr"):
        print(f"With each held-out photo's own exposure and pose fitted: PSNR {aligned:.2f} dB")


def print_verdict(result: RunResult) -> None:
    """A run that failed exits with 1, though its results are written."""
    print(f"\nVerdict: {result.summary}\n{result.score_guide}")
    for note in result.warnings:
        print(note.labelled())
    print(f"Next: {command_line(result.next_command)}")
    if result.verdict == "failed":
        raise Exit(1)


def _describe_step(progress: Progress) -> str:
    counts = f"step {progress.step}  loss {progress.loss:.4f}  {progress.gaussians:,} Gaussians"
    return f"{counts}  {duration(progress.seconds_left)} left"


def _describe_frame(figures: dict, count: int) -> str:
    done = figures["frame"] + 1
    quality = f"  {figures['psnr']:.2f} dB" if "psnr" in figures else ""
    left = duration(figures["seconds"] * (count - done))
    return f"{done} of {count}  {figures['moved']:,} Gaussians moved{quality}  {left} left"

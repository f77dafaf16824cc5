"""Timing calls in this process, and the real commands in processes of their own."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from typer import Exit

from ...codec.run.folder import RunFolder
from ..console.progress import say


def timed(work: Callable[..., object]) -> Callable[..., float]:
    """Wraps `work`, so that it returns the seconds that it took."""

    def seconds(*arguments: object) -> float:
        began = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - began

    return seconds


def fastest(
    measure: Callable[[Any, Any], Any], variants: Iterable[Any], views: Iterable[Any], rounds: int
) -> list[Any]:
    """Returns each variant's mean of `measure(variant, view)` over the views. The fastest round
    counts, since noise only adds time. Variants take turns, so that a slow spell hits them all."""
    laps = [[[measure(one, view) for view in views] for one in variants] for _ in range(rounds)]
    return np.min(laps, axis=0).mean(axis=1).tolist()


@contextmanager
def running(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    """Starts `tilesplat` with its output in pipes, and stops it when the block ends."""
    command, pipe = [sys.executable, "-m", "tilesplat.scripts.cli", *arguments], subprocess.PIPE
    with subprocess.Popen([*map(str, command)], stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def require_success(process: subprocess.Popen[str], errors: str) -> None:
    """Waits for a command. If it failed, shows its `errors` and exits as it did."""
    if process.wait():
        say(errors.rstrip())
        raise Exit(2 if process.returncode == 2 else 1)


def run_command(*arguments: object) -> float:
    """Runs a command to its end, and returns the seconds that it took."""
    began = time.perf_counter()
    with running(*arguments) as process:
        require_success(process, process.communicate()[1])
    return time.perf_counter() - began


def train_scene(capture: Path, output: Path, *flags: object) -> dict[str, Any]:
    """Returns the run's metrics, with the whole command's time as `command_seconds`."""
    say(f"Training with {' '.join(map(str, flags))}")
    seconds = run_command("train-scene", capture.absolute(), "-o", output, "--overwrite", *flags)
    return json.loads(RunFolder(output).metrics.read_bytes()) | {"command_seconds": seconds}

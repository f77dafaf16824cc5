"""Measuring a job in a process of its own, so that its peak memory is its own."""

import importlib
import io
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from ....splat.errors import WorkerError
from ....splat.io.memory import kernel_fact, peak_memory_mb
from .jobs import Job

_ONE_THREAD = dict.fromkeys(["TILESPLAT_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
# What the commands import only once they run, which is no part of a job.
_IMPORTS = [
    f"tilesplat.{name}"
    for name in (
        *("codec.run.scene_run", "codec.run.video_run", "codec.mesh.export", "codec.video.folders"),
        *("distributed.cluster", "viewer.film", "scripts.console.training"),
    )
]


class Cost(NamedTuple):
    seconds: float  # of CPU time, in all its threads and in ffmpeg
    megabytes: int  # at the peak, over what it began with

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s and {self.megabytes:,} MB"


def measure(job: Job) -> Cost:
    # A fork of a process that has done nothing but import starts at once.
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload([__name__, *_IMPORTS])
    with (
        mock.patch.dict(os.environ, _ONE_THREAD),
        mock.patch.object(tempfile, "tempdir", None),  # that one's socket outlives the benchmark
        ProcessPoolExecutor(1, context) as child,
    ):
        try:
            return child.submit(_cost_of, job).result()
        except BrokenProcessPool as error:
            cause = "a measurement was killed, perhaps for want of memory"
            raise WorkerError(cause, "Choose other rows with --only.") from error


def _cost_of(job: Job) -> Cost:
    for name in _IMPORTS:
        importlib.import_module(name)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        arguments = job.set_up()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak so far
        before = _spent()
        job.work(*arguments)
        after = _spent()
    return Cost(after.seconds - before.seconds, max(after.megabytes - before.megabytes, 0))


def _spent() -> Cost:
    """The memory leaves out the program's own code, which is mapped in as it runs."""
    times, code = os.times(), kernel_fact("/proc/self/status", "RssFile") or "0"
    megabytes = (peak_memory_mb() or 0) - round(int(code.split()[0]) * 1024 / 1e6)
    return Cost(time.process_time() + times.children_user + times.children_system, megabytes)

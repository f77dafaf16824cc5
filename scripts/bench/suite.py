"""Runs the benchmarks in order, printing each table as it is ready."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import torch

from ...codec import read_scene
from ...raster.backends import gpu_or_none
from ...raster.cuda.loading import load_kernels
from ...raster.gsplat_backend import load_gsplat
from ...raster.records import BackendUnavailableError
from ...splat import InputError, load_capture
from ...splat.atomic import atomic_file
from ...splat.demo_scene import write_demo_capture
from ..opened_scene import file_of
from ..progress import say
from ..run_folder import write_json
from ..system import check_environment, describe_system
from ..tables import Row, print_facts, print_table
from .cpu_kernels import kernel_tables
from .drawing import drawing_rows
from .formats import FormatBench, quality_plot
from .gpu import GpuBench, Plan
from .player import player_tables
from .training import score_scene, train
from .video_quality import VideoBench, video_plot
from .video_speed import speed_rows
from .viewer import viewer_tables
from .workers import worker_tables


def run_suite(
    capture_path: Path | None,
    budgets: Sequence[float],
    downscale: float,
    others: Sequence[Path],
    kernels: bool,
    json_path: Path | None,
) -> None:
    with _reporting(json_path) as report:
        loaded = gpu_or_none(load_kernels) if kernels else None
        gpu = loaded and GpuBench(loaded.card, _peer(), Plan())
        with tempfile.TemporaryDirectory() as temporary:
            if capture_path is None:
                capture_path = Path(temporary, "demo")
                write_demo_capture(capture_path)
            capture = load_capture(capture_path, downscale=downscale, hold_out=True)
            if others:
                report("Other scenes", [score_scene(path, capture) for path in others])
            run = Path(temporary, "run")
            report(
                "Training", [train(capture_path, run, downscale, seconds) for seconds in budgets]
            )
            scene = read_scene(run / "scene.ply")
        if gpu:
            for title, rows in chain(gpu.tables(), gpu.trained_tables(scene, capture)):
                report(title, rows)
        elif kernels:
            report("Drawing on the CPU", drawing_rows(scene, capture))
            for title, rows in kernel_tables(scene, capture):
                report(title, rows)


def run_viewer_suite(
    scene: Path | None,
    capture: Path | None,
    downscale: float,
    seconds: float,
    json_path: Path | None,
) -> None:
    with _reporting(json_path) as report:
        for title, rows in viewer_tables(scene, capture, downscale, seconds):
            report(title, rows)


def run_player_suite(scene: Path | None, json_path: Path | None) -> None:
    with _reporting(json_path) as report:
        for title, rows in player_tables(scene):
            report(title, rows)


def run_format_suite(
    scene: Path, capture: Path | None, downscale: float, plot: Path | None, json_path: Path | None
) -> None:
    _require_new(plot, "--plot")
    with _reporting(json_path) as report:
        photos = capture and load_capture(capture, downscale=downscale, hold_out=True)
        bench = FormatBench(file_of(scene), photos)
        report("Size against quality", rows := bench.quality_rows())
        report("Drawing from blocks", bench.drawing_rows())
    _write_plot(plot, lambda: quality_plot((capture or scene).resolve().name, rows))


def run_video_suite(frames: Path | None, plot: Path | None, json_path: Path | None) -> None:
    _require_new(plot, "--plot")
    with _reporting(json_path) as report:
        if frames is None:
            return report("Splat video's speed", speed_rows())
        report("Splat video's size against quality", rows := VideoBench(frames).rows())
    _write_plot(plot, lambda: video_plot(frames.resolve().name, rows))


def run_worker_suite(
    workers: int, capture: Path | None, downscale: float, json_path: Path | None
) -> None:
    with _reporting(json_path) as report:
        for title, rows in worker_tables(workers, capture, downscale):
            report(title, rows)


def _write_plot(path: Path | None, draw: Callable[[], str]) -> None:
    if path:
        with atomic_file(path) as file:
            file.write(draw().encode(errors="replace"))


def _require_new(path: Path | None, flag: str) -> None:
    if path and (os.path.lexists(path) or not path.parent.is_dir()):
        cause = "it exists already, or its folder does not."
        raise InputError(path, cause, f"Give {flag} a new file in an existing folder.")


@contextmanager
def _reporting(json_path: Path | None) -> Iterator[Callable[[str, Sequence[Row]], None]]:
    """Yields what to call with each table."""
    check_environment()
    torch.set_num_threads(1)
    _require_new(json_path, "--json")
    system = describe_system()
    print_facts(system)
    tables: dict[str, Sequence[Row]] = {}

    def report(title: str, rows: Sequence[Row]) -> None:
        tables[title] = rows
        print_table(title, rows)

    yield report
    if json_path:
        write_json(json_path, {"system": system, **tables})


def _peer() -> object | None:
    try:
        return load_gsplat()
    except BackendUnavailableError as error:
        say(f"note: Timing ours alone, because {error}.")
        return None

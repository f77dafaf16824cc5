"""Runs a suite of benchmarks, printing each table as it is ready."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch

from ...codec import read_scene
from ...codec.formats import find_scene
from ...codec.opening import cameras_for
from ...raster.backends import gpu_or_none
from ...raster.cpu.machine import usable_cores
from ...raster.gsplat_backend import load_gsplat
from ...raster.records import BackendUnavailableError
from ...splat import Capture, load_capture
from ...splat.backends.registry import load_training_card
from ...splat.datasets.demo import write_demo_capture
from ...splat.errors import InputError
from ...splat.io.atomic import atomic_file, cleared_temporaries
from ...splat.io.staging import claimed_file, write_json
from ...viewer.clip import video_path
from ..console.progress import say
from ..console.tables import Row, print_facts, print_table
from ..system import check_environment, describe_system
from .cpu_kernels import drawing_rows, kernel_tables
from .flaws import FLAW_STEPS, flaw_tables
from .formats import FormatBench, quality_plot
from .gpu.higs import Higs
from .gpu.subjects import Plan, Subject
from .gpu.tables import USUAL, GpuBench, Peers
from .host import host_rows
from .loading import PHOTOS, loading_tables
from .meshes import DEMO_STEPS, capture_tables, demo_tables
from .options import DEFAULT_SECONDS, BenchOptions
from .playback import playback_tables
from .player import player_tables
from .poses import pose_tables
from .scaling.table import scaling_tables
from .training import score_scene, time_plot, train
from .video_quality import VideoBench, video_plot
from .video_speed import speed_rows
from .video_training import video_training_tables
from .viewer import viewer_tables
from .workers import worker_tables

Table = tuple[str, Sequence[Row]]

GPU_PLAN = Plan()


def run_suite(options: BenchOptions) -> None:
    check_environment()
    torch.set_num_threads(1)
    with ExitStack() as stack:
        for path, flag in (options.json, "--json"), (options.plot, "--plot"):
            if path:
                stack.enter_context(claimed_file(path, None, flag))
        stack.enter_context(cleared_temporaries())
        print_facts(system := describe_system())
        tables: dict[str, Sequence[Row]] = {}
        for title, rows in _tables(options):
            tables[title] = rows
            print_table(title, rows)
        if options.json:
            write_json(options.json, {"system": system, **tables})


def _tables(options: BenchOptions) -> Iterable[Table]:
    capture, scene, downscale = options.capture, options.scene, _downscale(options)
    seconds = max(options.time or [DEFAULT_SECONDS])
    match options.suite:
        case "--gpu":
            return _gpu_tables(options)
        case "--host":
            return [("The host's share, on a card that does nothing", host_rows())]
        case "--scaling":
            return scaling_tables(options.only)
        case "--loading":
            return loading_tables(options.photos or PHOTOS)
        case "--poses" if capture:
            budget = [] if options.steps and not options.time else [f"--time={seconds}"]
            return pose_tables(capture, *budget, *_passed_on(options, "steps", "downscale"))
        case "--flaws" if capture:
            return flaw_tables(_load(capture, options), options.steps or FLAW_STEPS)
        case "--workers" if options.workers:
            return worker_tables(options.workers, capture, downscale)
        case "--formats" if scene:
            return _format_tables(scene, options)
        case "--viewer":
            return viewer_tables(scene, capture, downscale, seconds)
        case "--player":
            return playback_tables([scene]) if scene and video_path(scene) else player_tables(scene)
        case "--footage" if capture:
            flags = _passed_on(options, "frames", "steps", "downscale")
            return video_training_tables(capture, options.downscale, *flags)
        case "--video":
            return _video_tables(scene, options.plot)
        case "--mesh" if scene and capture:
            return capture_tables(scene, capture)
        case "--mesh":
            return demo_tables(steps=options.steps or DEMO_STEPS)
        case _:
            return _training_tables(options)


def _training_tables(options: BenchOptions) -> Iterator[Table]:
    card = gpu_or_none(load_training_card, insist=True) if options.kernels else None
    peers = Peers(_peer() if card else None)
    with tempfile.TemporaryDirectory() as temporary:
        if (path := options.capture) is None:
            write_demo_capture(path := Path(temporary, "demo"))
        capture, run = _load(path, options), Path(temporary, "run")
        if others := [score_scene(other, capture) for other in options.compare]:
            yield "Other scenes", others
        budgets = options.time or [DEFAULT_SECONDS]
        yield "Training", (ours := [train(path, run, _downscale(options), t) for t in budgets])
        _write_plot(options.plot, lambda: time_plot(path.resolve().name, ours, others))
        scene = read_scene(run / "scene.ply")
    if card:
        cameras = [view.camera for view in capture.views]
        trained = Subject.trained(scene.moved_to(capture.origin), cameras, GPU_PLAN)
        yield from _on_the_card(GpuBench(card, peers, GPU_PLAN, trained), USUAL)
    elif options.kernels:
        yield "Drawing on the CPU", drawing_rows(scene, capture)
        yield from kernel_tables(scene, capture)


def _gpu_tables(options: BenchOptions) -> Iterator[Table]:
    higs, trained = options.higs and Higs(options.higs), None
    try:
        card = load_training_card()
    except BackendUnavailableError as error:
        raise InputError("--gpu", f"{error}.", "Use a machine with an NVIDIA card.") from error
    if options.scene:
        scene = read_scene(file := find_scene(options.scene))
        if not (named := cameras_for(scene, file, None).named) or not len(scene):
            cause = "it is not a trained scene with its cameras.json."
            raise InputError(options.scene, cause, "Name a folder that train-scene wrote.")
        trained = Subject.trained(scene, [one.camera for one in named], GPU_PLAN)
    return _on_the_card(GpuBench(card, Peers(_peer(), higs), GPU_PLAN, trained), options.only)


def _on_the_card(bench: GpuBench, only: Sequence[str]) -> Iterator[Table]:
    torch.set_num_threads(usable_cores())  # only to prepare the scenes
    return bench.tables(only)


def _format_tables(scene: Path, options: BenchOptions) -> Iterator[Table]:
    bench = FormatBench(find_scene(scene), options.capture and _load(options.capture, options))
    yield "Size against quality", (rows := bench.quality_rows())
    yield "Drawing from blocks", bench.drawing_rows()
    _write_plot(options.plot, lambda: quality_plot((options.capture or scene).resolve().name, rows))


def _video_tables(frames: Path | None, plot: Path | None) -> Iterator[Table]:
    if frames is None:
        yield "Splat video's speed", speed_rows()
        return
    yield "Splat video's size against quality", (rows := VideoBench(frames).rows())
    _write_plot(plot, lambda: video_plot(frames.resolve().name, rows))


def _load(capture: Path, options: BenchOptions) -> Capture:
    return load_capture(capture, downscale=_downscale(options), hold_out=True)


def _downscale(options: BenchOptions) -> float:
    return 1.0 if options.downscale is None else options.downscale


def _passed_on(options: BenchOptions, *names: str) -> list[str]:
    """Returns the options that were given, as flags for the command that is measured."""
    given = {name: getattr(options, name) for name in names}
    return [f"--{name}={value}" for name, value in given.items() if value is not None]


def _write_plot(path: Path | None, draw: Callable[[], str]) -> None:
    if path:
        with atomic_file(path) as file:
            file.write(draw().encode(errors="replace"))


def _peer() -> object | None:
    try:
        return load_gsplat()
    except BackendUnavailableError as error:
        say(f"note: Timing ours alone, because {error}.")
        return None

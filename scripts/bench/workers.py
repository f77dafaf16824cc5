"""How the work and the traffic of a step divide among workers, and what each worker holds."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from ...codec import read_cameras, read_scene, write_scene
from ...distributed.messages import SAVINGS
from ...distributed.model import ShardedModel
from ...distributed.plan import Plan
from ...distributed.process_group import ProcessGroup, start_group
from ...splat import Camera, Gaussians, View
from ...splat.backends.parameters import Parameters
from ...splat.backends.registry import get_fused_backend
from ...splat.backends.step import Step
from ...splat.datasets.demo import write_demo_capture
from ...splat.io.atomic import scratch_folder
from ...splat.train.model import Model, OneDevice
from .generated_scene import generated_scene, orbit, still_step
from .measuring import train_scene
from .results import Row, Tables
from .town import town, town_cameras

COUNTS = 100_000, 1_000_000
SIZE = 960, 540
VIEWS = 4
STEPS = 2000  # of the runs on a capture
# Grendel sends a visible Gaussian's footprint to the rank that has its pixels, and gets its
# gradient back (Zhao et al., 2024). All but a rank's own share travels.
EXCHANGED_BYTES = 44 + 36
TOWN_GAUSSIANS, TOWN_VIEWS = 300_000, 256
RUN_VIEWS = 64
# Before the one that is measured: they hand out the photos, cut space by work, and find what is
# hidden.
FIRST_PASSES = 3


class _PerStep(NamedTuple):
    """Means over a pass."""

    seconds: np.ndarray  # of CPU time, by rank: computing
    exchanging: np.ndarray  # and in gloo's calls
    sent: np.ndarray  # bytes, by rank
    totals: dict[str, float]  # the ranks' counters, and their bytes by purpose
    gaussians: list[int]  # by rank


def worker_tables(workers: int, run: Path | None) -> Tables:
    """Measures a finished run's scene from its own cameras, or else generated scenes."""
    if run:
        scene, cameras = read_scene(run), [named.camera for named in read_cameras(run)]
        chosen = np.random.default_rng(0).permutation(len(cameras))[:RUN_VIEWS]
        steps = _steps(scene, [cameras[index] for index in chosen])
        yield "A step on each number of ranks", list(scaling_rows(scene, steps, _sizes(workers)))
        return
    with scratch_folder() as folder:
        steps = _steps(scene := town(TOWN_GAUSSIANS), town_cameras(TOWN_VIEWS))
        title = "A step in a town, on each number of ranks"
        yield title, list(scaling_rows(scene, steps, _sizes(workers)))
        with start_group(Plan(workers, "cpu", threads=1)) as group:
            yield "Traffic against Gaussians", [_traffic_row(group, count) for count in COUNTS]
            yield "The savings, in a town", list(_saving_rows(group, scene, steps))
        yield "Memory against workers", _memory_rows(workers, folder)


def scaling_rows(scene: Gaussians, steps: Sequence[Step], sizes: Iterable[int]) -> Iterator[Row]:
    """Each rank has one thread, whose CPU time leaves out its waits, even with too few cores."""
    model = OneDevice(get_fused_backend("cpu", "train", threads=1))
    model.fill(Parameters.of(scene, scene.sh_degree), len(scene))
    _run(model, steps[:4])
    began = time.thread_time()
    _run(model, steps)
    alone = (time.thread_time() - began) / len(steps)
    del model

    def row(size: int, step: _PerStep) -> Row:
        return {
            "ranks": size,
            "busiest rank (ms)": 1e3 * step.seconds.max(),
            "times the ideal": step.seconds.max() * size / alone,
            "mean rank (ms)": 1e3 * step.seconds.mean(),
            "most in gloo (ms)": 1e3 * step.exchanging.max(),
            "most sent by a rank (MB)": step.sent.max() / 1e6,
            "share of steps": step.totals["shared views"] / size,
            "fullest rank / mean": max(step.gaussians) * size / len(scene),
            "steps a round": 1 / step.totals["rounds"],
        }

    nothing = np.zeros(1)
    totals = {"rounds": 1.0, "shared views": 0.0}
    yield row(1, _PerStep(np.array([alone]), nothing, nothing, totals, [len(scene)]))
    for size in sizes:
        with start_group(Plan(size, "cpu", threads=1)) as group:
            yield row(size, _per_step(group, scene, steps, SAVINGS))


def _sizes(most: int) -> list[int]:
    return sorted({most, *(2**power for power in range(1, most.bit_length()))})


def _traffic_row(group: ProcessGroup, count: int) -> Row:
    scene = generated_scene(count)
    step = _per_step(group, scene, _steps(scene, orbit(VIEWS, *SIZE)), SAVINGS)
    in_view = step.totals["Gaussians in view"]
    exchange = in_view * EXCHANGED_BYTES * (group.size - 1) / group.size
    return {
        "Gaussians": count,
        "in view": round(in_view),
        "layers (MB)": step.totals["layers"] / 1e6,
        "halo (MB)": step.totals["footprints"] / 1e6,
        "sent a step (MB)": step.sent.sum() / 1e6,
        "exchanging Gaussians, computed (MB)": exchange / 1e6,
    }


def _saving_rows(group: ProcessGroup, scene: Gaussians, steps: Sequence[Step]) -> Iterator[Row]:
    choices = {"nothing": (), **{name: (name,) for name in SAVINGS}, "all": SAVINGS}
    for name, without in choices.items():
        step = _per_step(group, scene, steps, set(SAVINGS) - set(without))
        yield {
            "without": name,
            "busiest rank (ms)": 1e3 * step.seconds.max(),
            "sent a step (MB)": step.sent.sum() / 1e6,
            **{kind: round(step.totals[kind]) for kind in ("tiles sent", "tiles hidden")},
            "steps a round": 1 / step.totals["rounds"],
        }


def _steps(scene: Gaussians, cameras: Sequence[Camera]) -> list[Step]:
    photos = (np.zeros((camera.height, camera.width, 3), np.uint8) for camera in cameras)
    return [
        still_step(scene, View("", Path(), *pair)) for pair in zip(cameras, photos, strict=True)
    ]


def _run(model: Model, steps: Sequence[Step]) -> None:
    for step in steps:
        model.start(step)
        model.outcomes(wait=False)
    model.outcomes(wait=True)


def _per_step(
    group: ProcessGroup, scene: Gaussians, steps: Sequence[Step], savings: Iterable[str]
) -> _PerStep:
    def so_far() -> tuple[np.ndarray, Counter[str]]:
        figures, reports = model.figures(), group.reports
        sent = [sum(report.sent.values()) for report in reports]
        sent[0] += group.control.sent.total()
        by_rank = np.array([*zip(*(report.seconds for report in reports), strict=True), sent])
        return by_rank, Counter({**figures["work"], **figures["bytes_sent"]})

    model = ShardedModel(group, frozenset(savings))
    model.fill(Parameters.of(scene, scene.sh_degree))
    for _ in range(FIRST_PASSES):
        _run(model, steps)
    ranks_before, before = so_far()
    _run(model, steps)
    ranks_after, after = so_far()
    totals = {name: (after[name] - before[name]) / len(steps) for name in after}
    seconds, exchanging, sent = (ranks_after - ranks_before) / len(steps)
    return _PerStep(
        seconds, exchanging, sent, defaultdict(float, totals), model.figures()["gaussians"]
    )


def _memory_rows(workers: int, folder: Path) -> list[Row]:
    """Measures the peak memory of whole runs of the command, from loading a scene to exporting
    it."""
    write_demo_capture(folder / "photos", views=8, width=160, height=120, points=100)
    rows: list[Row] = []
    choices = [f"--workers={n}" for n in sorted({1, 2, workers})]
    choices.append(f"--max-resident={COUNTS[-1] // 4}")
    for count, flag in (1000, choices[0]), *((COUNTS[-1], choice) for choice in choices):
        if not (scene := folder / f"{count}.ply").exists():
            write_scene(scene, generated_scene(count))
        metrics = train_scene(folder / "photos", folder / "run", "--init", scene, "--steps=4", flag)
        rows.append({"Gaussians": count, "flags": flag, "fullest worker (MB)": _peak(metrics)})
    return rows


def training_rows(workers: int, capture: Path, flags: Sequence[str]) -> list[Row]:
    """Runs the command with one worker and with several, on one thread each."""
    with scratch_folder() as folder, patch.dict(os.environ, TILESPLAT_THREADS="1"):
        runs = {
            count: train_scene(capture, folder / "run", "--eval", *flags, f"--workers={count}")
            for count in (1, workers)
        }
    return [
        {
            "workers": count,
            "Gaussians": metrics["gaussians"],
            "PSNR (dB)": metrics["psnr"],
            "training (s)": metrics["train_seconds"],
            "speed-up": runs[1]["train_seconds"] / metrics["train_seconds"],
            "whole command (s)": metrics["command_seconds"],
            "fullest worker (MB)": _peak(metrics),
        }
        for count, metrics in runs.items()
    ]


def _peak(metrics: dict[str, Any]) -> int | None:
    peaks = [metrics["peak_memory_mb"], *metrics.get("workers", {}).get("peak_memory_mb", [])]
    return max(filter(None, peaks), default=None)

"""What several workers send, what each saving gains, and what each worker holds."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...codec import write_scene
from ...distributed.messages import SAVINGS
from ...distributed.model import ShardedModel
from ...distributed.plan import make_plan
from ...distributed.process_group import ProcessGroup, start_group
from ...splat import Camera, Gaussians, View
from ...splat.backends.parameters import Parameters
from ...splat.datasets.demo import write_demo_capture
from ...splat.io.atomic import scratch_folder
from ...splat.rendering.framing import look_at
from .generated_scene import generated_scene, orbit, still_step
from .measuring import train_scene
from .results import Row, Tables

COUNTS = 100_000, 1_000_000
SIZE = 960, 540
VIEWS = 4
STEPS = 2000  # of the runs on a capture
# Grendel sends a visible Gaussian's footprint to the rank that has its pixels, and gets its
# gradient back (Zhao et al., 2024). All but a rank's own share travels.
EXCHANGED_BYTES = 44 + 36
TOWN_BLOCKS, TOWN_GAUSSIANS, TOWN_VIEWS = 12, 300_000, 16


def worker_tables(workers: int, capture: Path | None, downscale: float) -> Tables:
    with scratch_folder() as folder:
        if capture:
            yield "Training at equal steps", _training_rows(workers, capture, downscale, folder)
            return
        with start_group(make_plan(workers, "auto", None, None, folder)) as group:
            yield "Traffic against Gaussians", [_traffic_row(group, count) for count in COUNTS]
            yield "The savings, in a town", list(_saving_rows(group))
        yield "Memory against workers", _memory_rows(workers, folder)


def _traffic_row(group: ProcessGroup, count: int) -> Row:
    step = _per_step(group, generated_scene(count), orbit(VIEWS, *SIZE), SAVINGS)
    exchange = step["Gaussians in view"] * EXCHANGED_BYTES * (group.size - 1) / group.size
    return {
        "Gaussians": count,
        "in view": round(step["Gaussians in view"]),
        "layers (MB)": step["layers"] / 1e6,
        "footprints (MB)": step["footprints"] / 1e6,
        "sent a step (MB)": step["bytes"] / 1e6,
        "exchanging Gaussians, computed (MB)": exchange / 1e6,
    }


def _saving_rows(group: ProcessGroup) -> Iterator[Row]:
    town, cameras = _town(), _town_cameras()
    choices = {"none": (), **{name: (name,) for name in SAVINGS}, "all": SAVINGS}
    for name, savings in choices.items():
        step = _per_step(group, town, cameras, savings)
        tiles = {kind: round(step[kind]) for kind in ("tiles sent", "tiles empty", "tiles hidden")}
        sent = {"savings": name, "sent a step (MB)": step["bytes"] / 1e6}
        yield {**sent, **tiles, "steps a round": 1 / step["rounds"]}


def _per_step(
    group: ProcessGroup, scene: Gaussians, cameras: Sequence[Camera], savings: Iterable[str]
) -> dict[str, float]:
    """Returns means over the second pass. The first hands out the photos, and finds what is
    hidden."""
    model, totals = ShardedModel(group, frozenset(savings)), []
    model.fill(Parameters.of(scene, scene.sh_degree))
    pixels = np.zeros((cameras[0].height, cameras[0].width, 3), np.uint8)
    steps = [still_step(scene, View("", Path(), camera, pixels)) for camera in cameras]
    for _ in range(2):
        for step in steps:
            model.start(step)
        model.outcomes(wait=True)
        figures = model.figures()
        sent = figures["bytes_sent"]
        totals.append(Counter({**figures["work"], **sent, "bytes": sum(sent.values())}))
    first, both = totals
    return defaultdict(float, {name: (both[name] - first[name]) / len(steps) for name in both})


def _town() -> Gaussians:
    """Returns solid houses one unit apart, on a floor, with +y down."""
    generator = torch.Generator().manual_seed(0)
    count, half = TOWN_GAUSSIANS, torch.tensor([0.3, 0.5, 0.3])
    places = torch.rand(count, 3, generator=generator) * 2 - 1
    houses = torch.randint(TOWN_BLOCKS, (count, 3), generator=generator) * torch.tensor([1, 0, 1])
    on_houses = places / places.abs().amax(1, keepdim=True) * half
    on_floor = places * torch.tensor([0.5, 0, 0.5]) + torch.tensor([0, 0.5, 0])
    means = houses + torch.where(torch.arange(count)[:, None] % 4 == 0, on_floor, on_houses)
    gap = math.sqrt(4 * TOWN_BLOCKS**2 / count)
    quats = torch.eye(1, 4).repeat(count, 1)
    log_scales = torch.full((count, 3), math.log(0.7 * gap))
    return Gaussians(means, quats, log_scales, torch.full((count,), 2.0), means[:, None].sin())


def _town_cameras() -> list[Camera]:
    """Most look down, as a drone's do. Every fourth stands in a street."""
    random, cameras = np.random.default_rng(0), []
    for index in range(TOWN_VIEWS):
        x, z = random.integers(TOWN_BLOCKS - 1, size=2) + 0.5
        turn = random.uniform(0, 2 * np.pi)
        ahead = np.array([np.cos(turn), 0, np.sin(turn)])
        eye, gaze = ((x, -2.5, z), ahead / 5 + (0, 1, 0)) if index % 4 else ((x, 0.2, z), ahead)
        cameras.append(look_at(eye, eye + gaze, (0, -1, 0), math.radians(45), 480, 270))
    return cameras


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


def _training_rows(workers: int, capture: Path, downscale: float, folder: Path) -> list[Row]:
    def row(*flags: str) -> Row:
        common = "--eval", f"--downscale={downscale}", f"--steps={STEPS}"
        metrics = train_scene(capture, folder / "run", *common, *flags)
        return {
            "flags": " ".join(flags),
            "Gaussians": metrics["gaussians"],
            "PSNR (dB)": metrics["psnr"],
            "training (s)": metrics["train_seconds"],
            "fullest worker (MB)": _peak(metrics),
        }

    alone = row()
    return [alone, row(f"--workers={workers}"), row(f"--max-resident={alone['Gaussians'] // 4}")]


def _peak(metrics: dict[str, Any]) -> int | None:
    peaks = [metrics["peak_memory_mb"], *metrics.get("workers", {}).get("peak_memory_mb", [])]
    return max(filter(None, peaks), default=None)

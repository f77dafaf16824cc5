"""What paging costs: whole runs with a quarter of the scene resident, against holding all of it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...distributed import Cluster
from ...distributed.model import ShardedModel
from ...splat import Camera, Capture, Gaussians, Settings, Trainer, View, evaluate, render
from ..console.progress import say
from .results import Row

RESIDENT_SHARE = 4  # one part in this many
HELD_OUT_EVERY = 8
SEED_SHARE = 0.6  # of a generated scene's Gaussians, whose centres are its seed points


def paging_rows(name: str, capture: Capture, settings: Settings) -> Iterator[Row]:
    """Trains on one device, and then paged. The capture needs held-out views."""
    say(f"Training {name} on one device")
    held = _trained(Trainer(capture, settings))
    yield {"scene": name, "resident": held["Gaussians"], **held}
    limit = held["Gaussians"] // RESIDENT_SHARE
    say(f"Training {name} with {limit:,} Gaussians resident")
    with Cluster(max_resident=limit) as cluster:
        paged = _trained(Trainer(capture, settings, backend=cluster))
    slowdown = paged["training (s)"] / held["training (s)"]
    yield {"scene": name, "resident": limit, **paged, "times as slow": slowdown}


def capture_of(scene: Gaussians, cameras: Sequence[Camera]) -> Capture:
    """Returns a capture whose photos are pictures of the scene."""
    views = []
    for index, camera in enumerate(cameras):
        pixels = (255 * render(scene, camera).color.clamp(0, 1)).round().byte().cpu().numpy()
        held_out = index % HELD_OUT_EVERY == HELD_OUT_EVERY - 2
        views.append(View(f"{index}.png", Path(), camera, pixels, held_out=held_out))
    points = scene.means[: int(SEED_SHARE * len(scene))].numpy()
    return Capture(tuple(views), points, np.full(points.shape, 128, np.uint8))


def _trained(trainer: Trainer) -> Row:
    *_, last = trainer.steps()
    row = {
        "Gaussians": last.gaussians,
        "PSNR (dB)": evaluate(trainer.scene(), trainer.capture.held_out_views).psnr,
        "training (s)": trainer.state.seconds,
    }
    if isinstance(trainer.model, ShardedModel):
        work = trainer.model.figures()["work"]
        row["loaded a step"] = round(work["paged in"] / last.step)
        row["saved a step"] = round(work["paged out"] / last.step)
    return row

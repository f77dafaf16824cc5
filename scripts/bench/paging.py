"""What paging costs: whole runs with a quarter of the scene resident, against holding all of it."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from ...distributed import Cluster
from ...distributed.model import ShardedModel
from ...splat import Camera, Capture, Gaussians, Settings, Trainer, View, evaluate, render
from ...splat.train.settings import MAX_SH_DEGREE
from ..console.progress import say
from .results import Row
from .town import town, town_cameras

RESIDENT_SHARE = 4  # one part in this many
TURN = 100  # steps. The runs take turns, so that a slow spell of the machine hits both.
TOWN_PHOTOS, HELD_OUT_EVERY = 192, 9  # nine, so that views of the streets are held out too
SEED_SHARE = 0.6  # of a generated scene's Gaussians, whose centres are its seed points


def paging_rows(
    name: str, capture: Capture, steps: int, gaussians: int, start: Gaussians | None = None
) -> Iterator[Row]:
    """Trains on one device and paged, from `start` or the capture's points. The capture needs
    held-out views."""
    degree, limit = start.sh_degree if start else MAX_SH_DEGREE, gaussians // RESIDENT_SHARE
    settings = Settings(steps=steps, max_gaussians=gaussians, sh_degree=degree)
    say(f"Training {name} on one device, and with {limit:,} Gaussians resident")
    with Cluster(max_resident=limit) as cluster:
        trainers = [Trainer(capture, settings, start, backend=where) for where in ("auto", cluster)]
        runs = [trainer.steps() for trainer in trainers]
        while not all(trainer.finished for trainer in trainers):
            for run in runs:
                deque(islice(run, TURN), maxlen=0)
        held, paged = map(_figures, trainers)
    yield {"scene": name, "resident": held["Gaussians"], **held}
    slowdown = paged["training (s)"] / held["training (s)"]
    yield {"scene": name, "resident": limit, **paged, "times as slow": slowdown}


def town_rows(steps: int) -> Iterator[Row]:
    scene = town()
    capture = capture_of(scene, town_cameras(TOWN_PHOTOS))
    yield from paging_rows("the town", capture, steps, len(scene), scene)
    yield from paging_rows("the town from points", capture, steps, len(scene))


def capture_of(scene: Gaussians, cameras: Sequence[Camera]) -> Capture:
    """Returns a capture whose photos are pictures of the scene."""
    views = []
    for index, camera in enumerate(cameras):
        pixels = (255 * render(scene, camera).color.clamp(0, 1)).round().byte().cpu().numpy()
        held_out = index % HELD_OUT_EVERY == 0
        views.append(View(f"{index}.png", Path(), camera, pixels, held_out=held_out))
    points = scene.means[: int(SEED_SHARE * len(scene))].numpy()
    return Capture(tuple(views), points, np.full(points.shape, 128, np.uint8))


def _figures(trainer: Trainer) -> Row:
    row = {
        "Gaussians": len(trainer.model),
        "PSNR (dB)": evaluate(trainer.scene(), trainer.capture.held_out_views).psnr,
        "training (s)": trainer.state.seconds,
    }
    if isinstance(trainer.model, ShardedModel):
        work = trainer.model.figures()["work"]
        row["loaded a step"] = round(work["paged in"] / trainer.state.step)
        row["saved a step"] = round(work["paged out"] / trainer.state.step)
    return row

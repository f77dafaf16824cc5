"""Tables, steps and short runs for the trainer's tests."""

from pathlib import Path
from statistics import fmean

import numpy as np

from tilesplat.raster.backends import find_backend
from tilesplat.raster.records import Options
from tilesplat.raster.selfcheck import random_scene
from tilesplat.splat import Camera, Gaussians, Settings, Trainer, View
from tilesplat.splat.training.evaluation import Painter
from tilesplat.splat.training.step import Rates, Step, Target
from tilesplat.splat.training.table import Table

RATES = Rates(1e-3, 1e-2, 2e-2, 5e-2, 1e-2, 3e-3, beta1=0.8, beta2=0.99)


def random_table_and_steps(count=200, size=(53, 37), alpha=False, mask=False, **options):
    """Steps towards noise, from three cameras."""
    splats, views = random_scene(count, size, cameras=3)
    logits = splats.opacities.logit().clamp(-8, 5)
    scene = Gaussians(splats.means, splats.quats, splats.scales.log(), logits, splats.colors[0])
    random, steps = np.random.default_rng(0), []
    for degree, view, lens in zip((3, 1, 2), views.viewmats, views.intrinsics, strict=True):
        (fx, _, cx), (_, fy, cy), _ = lens.tolist()
        camera = Camera(view.double().numpy(), fx, fy, cx, cy, *size)
        pixels = random.integers(0, 256, (size[1], size[0], 3 + alpha), np.uint8)
        kept = (random.random(pixels.shape[:2]) > 0.2) * np.uint8(255) if mask else None
        target = Target(View("noise", Path(), camera, pixels, kept), camera)
        steps.append(Step(target, (0.2, 0.5, 0.7), Options(**options), degree, 0.2, RATES, True))
    return Table.of(scene, 3), steps


def run_step(stepper, table, step):
    """On the stepper's device; the table is updated in place."""
    moved = table.to(stepper.device)
    stepper.start(moved, step)
    (outcome,) = stepper.outcomes(wait=True)
    table.values.blocks.copy_(moved.values.blocks)
    table.state.blocks.copy_(moved.state.blocks)
    return outcome


def train(capture, start=None, stepper=None, **settings):
    trainer = Trainer(capture, Settings(**settings), start, stepper=stepper)
    for _ in trainer.steps():
        pass
    return trainer


def psnr(trainer, views=None):
    painter = Painter(trainer.scene(), find_backend("cpu"), trainer.position.near_plane)
    return fmean(painter.score(view).psnr for view in views or trainer.capture.held_out_views)


def same_scene(a, b):
    names = "means", "quats", "log_scales", "logit_opacities", "sh"
    return all(getattr(a, name).equal(getattr(b, name)) for name in names)

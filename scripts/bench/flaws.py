"""What a capture's flaws cost, and how much of that the remedies win back."""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from ...splat import Capture, Settings, Trainer, View
from ...splat.rendering.evaluation import score
from ...splat.train.camera_opt.alignment import aligned_score
from ...splat.train.camera_opt.poses import moved
from ..console.progress import say
from .outdoor_scene import LAWN_RADIUS, outdoor_camera, outdoor_capture, trace
from .results import Row, Tables

Flaw = Callable[[View, np.random.Generator], View]
FLAW_STEPS = 1500
NO_REMEDIES: dict[str, Any] = {"exposure": False, "refine_poses": False, "sky": False}
OFF_THE_RING = (0.4, 3.5, 7.0), (2.0, 0.4, 3.5), (4.0, 2.0, 9.0)  # angle, height and distance


def brightened(view: View, random: np.random.Generator) -> View:
    pixels = np.array(view.pixels)
    pixels[..., :3] = (pixels[..., :3] * random.uniform(0.6, 1.4)).round().clip(0, 255)
    return replace(view, pixels=pixels)


def turned(view: View, random: np.random.Generator, degrees: float = 0.3) -> View:
    axis = random.normal(size=3)
    move = np.array([[*axis * math.radians(degrees) / np.linalg.norm(axis), 0, 0, 0]])
    pose = moved(view.camera.world_to_camera[None], move)[0]
    return replace(view, camera=replace(view.camera, world_to_camera=pose))


def flawed(capture: Capture, flaw: Flaw) -> Capture:
    """Leaves the held-out views alone, so that they judge the scene in its true light and place."""
    random = np.random.default_rng(1)
    return replace(
        capture, views=tuple(v if v.held_out else flaw(v, random) for v in capture.views)
    )


def sky_cover(trainer: Trainer) -> float:
    """Returns how much of an outdoor capture's true sky is hidden by near Gaussians, from new
    viewpoints."""
    renderer = trainer.renderer()
    renderer.show_only(renderer.scene.means.norm(dim=1) < 5 * LAWN_RADIUS)
    cameras = [outdoor_camera(angle, 96, *place) for angle, *place in OFF_THE_RING]
    return fmean(
        renderer.draw(camera).alpha.cpu().numpy()[np.isnan(trace(camera)[1][..., 0])].mean()
        for camera in cameras
    )


def flaw_tables(capture: Capture, steps: int) -> Tables:
    """`capture` is clean, and has held-out views."""
    flaws: dict[str, Flaw] = {"brightness 0.6 to 1.4": brightened, "poses off by 0.3°": turned}
    clean = _measured(_trained(capture, steps, **NO_REMEDIES))
    rows: list[Row] = [{"flaw": "none", "remedies": "off", **clean, "won back (%)": None}]
    rows.append({**rows[0], "remedies": "default", **_measured(_trained(capture, steps))})
    for name, flaw in flaws.items():
        damaged = flawed(capture, flaw)
        without = _measured(_trained(damaged, steps, **NO_REMEDIES))
        remedied = _measured(_trained(damaged, steps))
        best, worst, found = (row["PSNR (dB)"] for row in (clean, without, remedied))
        share = 100 * (found - worst) / (best - worst) if best > worst else None
        rows.append({"flaw": name, "remedies": "off", **without, "won back (%)": None})
        rows.append({"flaw": name, "remedies": "default", **remedied, "won back (%)": share})
    yield f"Flawed captures, {steps:,} steps", rows

    outdoors, rows = outdoor_capture(), []
    for name, sky in ("off", False), ("default", None):
        trainer = _trained(outdoors, steps, sky=sky)
        hidden = {"sky hidden by floaters (%)": 100 * sky_cover(trainer)}
        rows.append({"dome": name, **_measured(trainer), **hidden})
    yield f"A ray-traced capture under a sky, {steps:,} steps", rows


def _trained(capture: Capture, steps: int, **remedies: Any) -> Trainer:
    say(f"Training for {steps:,} steps")
    trainer = Trainer(capture, Settings(steps=steps, **remedies))
    for _ in trainer.steps():
        pass
    return trainer


def _measured(trainer: Trainer) -> dict[str, float]:
    renderer, views = trainer.renderer(), trainer.capture.held_out_views
    return {
        "training (s)": trainer.state.seconds,
        "PSNR (dB)": fmean(score(renderer, view).psnr for view in views),
        "aligned PSNR (dB)": fmean(aligned_score(renderer, view).psnr for view in views),
    }

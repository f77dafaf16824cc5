"""A scene of any size with the skew of a real one, so that the GPU benchmark needs no data.

Trained scenes are surfaces of flat Gaussians: most on a detailed subject, fewer and larger ones on
the ground and far behind it, with sizes spread over orders of magnitude, and many nearly clear.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ...codec import write_scene
from ...raster.records import Options
from ...splat import Camera, Gaussians, View
from ...splat.backends.step import LearningRates, Step
from ...splat.backends.targets import target_of
from ...splat.morton import morton_order
from ...splat.rendering.framing import look_at

SHARES = 0.5, 0.3, 0.2  # the subject, the ground, the backdrop
SUBJECT_SHELLS = 200
VIEWED_GAUSSIANS = 500_000
SIZE_SPREAD = 0.8  # of the logarithm of a Gaussian's size
PERIOD = 60  # frames, of the sway
BEND = 0.25  # radians, at the top of the scene
SHIFT = 0.05  # of the scene's height


def generated_scene(count: int) -> Gaussians:
    """The scene lies around zero, with +y down. It is in Morton order, as a trained one is."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator)

    part = torch.multinomial(torch.tensor(SHARES), count, True, generator=generator)[:, None]
    outward = torch.nn.functional.normalize(normal(count, 3))
    shell = (torch.rand(count, generator=generator) ** 2 * SUBJECT_SHELLS).long()
    centres = 0.45 * normal(SUBJECT_SHELLS, 3)
    radii = 0.12 * (0.5 * normal(SUBJECT_SHELLS, 1)).exp()
    subject = centres[shell] + radii[shell] * outward
    distance = (0.7 + 0.7 * normal(count, 1)).exp()
    ground = outward * distance * torch.tensor([1, 0.002, 1]) + torch.tensor([0, 1.0, 0])
    backdrop = outward * (2.7 + 0.2 * normal(count, 1)).exp()
    means = torch.where(part == 0, subject, torch.where(part == 1, ground, backdrop))
    # Sizes follow the gap to the neighbours, so that surfaces stay covered at any count.
    gap = torch.where(part == 0, 5.0, torch.where(part == 1, 4 * distance, 90.0)) / math.sqrt(count)
    flatten = torch.tensor([0.2, -0.4, -1.8])
    log_scales = gap.log() + SIZE_SPREAD * normal(count, 1) + 0.4 * normal(count, 3) + flatten - 0.5
    sh = 0.03 * normal(count, 16, 3)
    sh[:, 0] = (3 * means).sin() + 0.4 * normal(count, 3)
    order = morton_order(means)
    return Gaussians(
        means[order], normal(count, 4), log_scales[order], 2 * normal(count) - 0.7, sh[order]
    )


def write_generated(folder: Path) -> Path:
    """Writes the scene that the viewers are measured on if the user names none."""
    write_scene(path := folder / "generated.ply", generated_scene(VIEWED_GAUSSIANS))
    return path


def orbit(count: int, width: int, height: int) -> list[Camera]:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    eyes = [(3.5 * np.sin(angle), -1.2, -3.5 * np.cos(angle)) for angle in angles]
    field_of_view = 2 * math.atan(height / (1.8 * width))
    return [look_at(eye, (0, 0, 0), (0, -1, 0), field_of_view, width, height) for eye in eyes]


def still_step(scene: Gaussians, view: View) -> Step:
    """Returns a training step whose learning rates are zero, so that every round costs the same."""
    rates = LearningRates(0, 0, 0, 0, 0, 0, beta1=0.9, beta2=0.99)
    return Step(target_of(view), scene.background, Options(), scene.sh_degree, 0.2, rates, False)


def swayed(scene: Gaussians, frame: int) -> Gaussians:
    """Returns one frame of a smooth motion in which the Gaussians keep their identity. The scene
    bends about z, more the higher up it is, and shifts along z."""
    phase = 2 * math.pi * frame / PERIOD
    x, y, z = scene.means.unbind(1)
    top, foot = y[:: len(y) // 4096 + 1].quantile(torch.tensor([0.02, 0.98])).tolist()
    rise = ((foot - y) / (foot - top)).clamp(0, 1)
    angle = BEND * math.sin(phase) * rise
    cos, sin = angle.cos(), angle.sin()
    shift = SHIFT * (foot - top) * math.sin(1.7 * phase) * rise.square()
    means = [x * cos - (y - foot) * sin, foot + x * sin + (y - foot) * cos, z + shift]
    c, s = (angle / 2).cos(), (angle / 2).sin()
    w, i, j, k = scene.quats.unbind(1)
    quats = [c * w - s * k, c * i - s * j, c * j + s * i, c * k + s * w]
    return replace(scene, means=torch.stack(means, 1), quats=torch.stack(quats, 1))

"""A scene swayed by a smooth motion: a sequence whose Gaussians keep their identity."""

import math
from dataclasses import replace

import torch

from ...splat.gaussians import Gaussians

PERIOD = 60  # frames
BEND = 0.25  # radians, at the top of the scene
SHIFT = 0.05  # of the scene's height


def swayed(scene: Gaussians, frame: int) -> Gaussians:
    """It bends about z, more the higher up y it is, and shifts along z. Ellipsoids turn with it."""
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

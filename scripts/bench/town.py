"""A generated town: a scene that is spread out, so that each view sees a small part of it."""

import math

import numpy as np
import torch

from ...splat import Camera, Gaussians
from ...splat.rendering.framing import look_at

BLOCKS, GAUSSIANS = 12, 300_000  # houses along each side, and Gaussians in all


def town(count: int = GAUSSIANS) -> Gaussians:
    """Returns solid houses one unit apart, on a floor, with +y down."""
    generator = torch.Generator().manual_seed(0)
    half = torch.tensor([0.3, 0.5, 0.3])
    places = torch.rand(count, 3, generator=generator) * 2 - 1
    houses = torch.randint(BLOCKS, (count, 3), generator=generator) * torch.tensor([1, 0, 1])
    on_houses = places / places.abs().amax(1, keepdim=True) * half
    on_floor = places * torch.tensor([0.5, 0, 0.5]) + torch.tensor([0, 0.5, 0])
    means = houses + torch.where(torch.arange(count)[:, None] % 4 == 0, on_floor, on_houses)
    gap = math.sqrt(4 * BLOCKS**2 / count)
    quats = torch.eye(1, 4).repeat(count, 1)
    log_scales = torch.full((count, 3), math.log(0.7 * gap))
    return Gaussians(means, quats, log_scales, torch.full((count,), 2.0), means[:, None].sin())


def town_cameras(count: int) -> list[Camera]:
    """Most look down, as a drone's do. Every fourth stands in a street."""
    random, cameras = np.random.default_rng(0), []
    for index in range(count):
        x, z = random.integers(BLOCKS - 1, size=2) + 0.5
        turn = random.uniform(0, 2 * np.pi)
        ahead = np.array([np.cos(turn), 0, np.sin(turn)])
        eye, gaze = ((x, -2.5, z), ahead / 5 + (0, 1, 0)) if index % 4 else ((x, 0.2, z), ahead)
        cameras.append(look_at(eye, eye + gaze, (0, -1, 0), math.radians(45), 480, 270))
    return cameras

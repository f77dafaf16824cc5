"""Scenes and cameras for the rasterizer's tests."""

import torch

from tilesplat.raster.backends import NativeRasterizer
from tilesplat.raster.cpu.kernels import CpuKernels
from tilesplat.raster.cpu.machine import make_machine
from tilesplat.raster.records import Splats, Views
from tilesplat.raster.reference import rotation_matrices
from tilesplat.raster.selfcheck import random_scene


def cpu_backend(simd=None, threads=None):
    return NativeRasterizer(CpuKernels(make_machine(simd, threads)))


def front_view(width=40, height=30):
    """From the origin, along +z."""
    lens = torch.tensor([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
    return Views(torch.eye(4)[None], lens[None], width, height)


def balls(means, scales, opacities, colors=None):
    """Round Gaussians with plain colours, random unless given."""
    means = torch.as_tensor(means, dtype=torch.float32).reshape(-1, 3)
    count = len(means)
    generator = torch.Generator().manual_seed(1)
    colors = torch.rand(count, 3, generator=generator) if colors is None else torch.tensor(colors)
    # Not quite round, or the rotations' gradients would be all rounding error.
    scales = torch.as_tensor(scales).expand(count)[:, None] * torch.tensor([1.0, 0.8, 0.9])
    quats = torch.randn(count, 4, generator=generator)
    return Splats(means, quats, scales, torch.as_tensor(opacities).expand(count), colors[None])


def view_of(means, width, height, distance=2.0):
    """An oblique view of the bulk of a scene, from `distance` times its radius."""
    centre = means.median(0).values
    radius = (means - centre).norm(dim=1).quantile(0.8)
    views = front_view(width, height)
    rotation = rotation_matrices(torch.tensor([[0.9, 0.1, 0.3, -0.05]]))[0]
    views.viewmats[0, :3, :3] = rotation
    views.viewmats[0, :3, 3] = torch.tensor([0, 0, distance * radius]) - rotation @ centre
    return views


def call_arguments(**scene):
    """A random scene as keyword arguments of `rasterization`."""
    splats, views = random_scene(**scene)
    lens = {"viewmats": views.viewmats, "Ks": views.intrinsics}
    size = {"width": views.width, "height": views.height}
    return {**vars(splats), "colors": splats.colors[0], **lens, **size}

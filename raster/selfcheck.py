"""Compares a back end with the reference: its picture and all its gradients."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .records import Options, Rasterizer, Splats, Views
from .reference import ReferenceProjection, rotation_matrices

MIN_PSNR = 60.0
MAX_GRADIENT_ERROR = 2e-3

_HOST: dict[str, Any] = {"dtype": torch.float32, "device": "cpu"}  # whatever torch's defaults are


@dataclass(frozen=True)
class Agreement:
    psnr: float
    gradient_errors: dict[str, float]  # the norm of the difference over the reference's norm

    @property
    def worst_gradient_error(self) -> float:
        return float(np.max(list(self.gradient_errors.values())))  # keeps a NaN

    @property
    def passed(self) -> bool:
        return self.psnr >= MIN_PSNR and self.worst_gradient_error <= MAX_GRADIENT_ERROR


def random_scene(
    count: int = 300,
    size: tuple[int, int] = (75, 53),
    cameras: int = 1,
    sh_degree: int = 3,
    seed: int = 0,
) -> tuple[Splats, Views]:
    """Returns Gaussians from specks to screen-filling streaks and from faint to opaque, with some
    off screen and some behind the camera."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, **_HOST)

    scales = (0.8 * normal(count, 1) + 0.6 * normal(count, 3) - 2.5).exp()
    opacities = (3 * normal(count)).sigmoid()
    sh = 0.3 * normal(1, count, (sh_degree + 1) ** 2, 3)
    splats = Splats(1.5 * normal(count, 3), normal(count, 4), scales, opacities, sh, sh_degree)
    viewmats = torch.eye(4, **_HOST).repeat(cameras, 1, 1)
    viewmats[:, :3, :3] = rotation_matrices(normal(cameras, 4))
    viewmats[:, 2, 3] = 4
    width, height = size
    focal = max(size)
    lens = viewmats.new_tensor(
        [[focal, 0, 0.45 * width], [0, 0.9 * focal, 0.55 * height], [0, 0, 1]]
    )
    return splats, Views(viewmats, lens.repeat(cameras, 1, 1), width, height)


def draw_and_differentiate(
    backend: Rasterizer, splats: Splats, views: Views, options: Options
) -> tuple[Tensor, dict[str, Tensor]]:
    """Returns colour and transmittance [C, H, W, D + 1], and the gradients of a fixed random
    loss."""
    generator = torch.Generator().manual_seed(0)
    channels = splats.channels + options.depth
    backgrounds = torch.rand(len(views.viewmats), channels, generator=generator, **_HOST)
    backgrounds = backgrounds.to(splats.means)
    gaussians = {name: value for name, value in vars(splats).items() if isinstance(value, Tensor)}
    inputs = {**gaussians, "viewmats": views.viewmats, "backgrounds": backgrounds}
    inputs = {name: value.detach().clone().requires_grad_() for name, value in inputs.items()}
    projection = backend(
        replace(splats, **{name: inputs[name] for name in gaussians}),
        replace(views, viewmats=inputs["viewmats"]),
        options,
    )
    absgrads: list[Tensor] = []
    picture = projection.blend(
        projection.footprints.means2d, inputs["backgrounds"], absgrads.append
    )
    layers = torch.cat([picture.color, picture.transmittance], -1)
    target = torch.rand(layers.shape, generator=generator, **_HOST).to(layers)
    loss = (layers - target).square().sum()
    found = torch.autograd.grad(loss, list(inputs.values()), materialize_grads=True)
    gradients = {**dict(zip(inputs, found, strict=True)), "absgrad": absgrads[0]}
    return layers.detach().double().cpu(), {k: v.double().cpu() for k, v in gradients.items()}


def agreement(
    found: tuple[Tensor, dict[str, Tensor]], expected: tuple[Tensor, dict[str, Tensor]]
) -> Agreement:
    """Compares two results of `draw_and_differentiate`."""
    error = (found[0] - expected[0]).square().mean().item()
    gradient_errors = {
        name: ((found[1][name] - gradient).norm() / gradient.norm().clamp_min(1e-12)).item()
        for name, gradient in expected[1].items()
    }
    return Agreement(-10 * math.log10(error) if error else math.inf, gradient_errors)


def compare(backend: Rasterizer, splats: Splats, views: Views, options: Options) -> Agreement:
    expected = draw_and_differentiate(ReferenceProjection, splats, views, options)
    return agreement(draw_and_differentiate(backend, splats, views, options), expected)


def self_check(backend: Rasterizer) -> Agreement:
    return compare(backend, *random_scene(), Options(antialiased=True, depth=True))

"""The work that is timed. Each function puts a scene on the card, and returns a `Pass` over it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ....distributed.model import ShardedModel
from ....distributed.process_group import ProcessGroup
from ....raster.backends import NativeRasterizer
from ....raster.cuda.device import Device
from ....raster.cuda.kernel_table import Techniques
from ....raster.cuda.kernels import CudaKernels
from ....raster.records import Options
from ....splat import Camera, Gaussians, View
from ....splat.backends.cuda.backend import CudaBackend
from ....splat.backends.parameters import Parameters
from ....splat.backends.step import COLOR_ONLY, Loss, Planes, Step
from ....splat.rendering.renderer import Renderer
from ....splat.scene import Scene
from ..generated_scene import still_step
from .subjects import Subject
from .timing import Pass

Drawing = Callable[[], Tensor]  # a pass that returns its last picture, [1, H, W, 3]


def calling(rasterization: Any, card: Device, subject: Subject) -> Drawing:
    """Draws through either tool's public call, unpacked, which gsplat documents as faster."""
    s = subject.scene.splats(card.torch_device)
    gaussians = s.means, s.quats, s.scales, s.opacities, s.colors[0]
    views = [camera.views(card.torch_device) for camera in subject.cameras]
    lenses = [(view.viewmats, view.intrinsics, view.width, view.height) for view in views]

    @torch.no_grad()
    def draw() -> Tensor:
        for lens in lenses[:-1]:
            rasterization(*gaussians, *lens, sh_degree=s.sh_degree, packed=False)
        return rasterization(*gaussians, *lenses[-1], sh_degree=s.sh_degree, packed=False)[0]

    return draw


def drawing(
    card: Device, scene: Scene, cameras: Sequence[Camera], techniques: Techniques | None = None
) -> Drawing:
    """Draws a prepared scene, as the viewer and `render-scene` do."""
    device, options = card.torch_device, Options()
    rasterizer, splats = NativeRasterizer(CudaKernels(card, techniques)), scene.splats(device)
    views = [camera.views(device) for camera in cameras]
    black = torch.zeros(3, dtype=torch.float32, device=device)

    def draw() -> Tensor:
        for view in views[:-1]:
            rasterizer.draw(splats, view, options, black)
        return rasterizer.draw(splats, views[-1], options, black).color

    return draw


def finding_medians(card: Device, subject: Subject) -> Pass:
    renderer = Renderer(subject.scene, CudaBackend(card))

    def once() -> None:
        for camera in subject.cameras:
            renderer.median_depth(camera)

    return once


def steps_of(card: Device, subject: Subject) -> list[Step]:
    """Returns steps towards the scene's own pictures, a little darker, with learning rates of
    zero."""
    scene, steps = subject.scene, []
    renderer = Renderer(scene, CudaBackend(card))
    for camera in subject.cameras:
        pixels = (renderer.draw(camera).color.clamp(0, 1) * 240).byte().cpu().numpy()
        steps.append(still_step(scene, View(subject.name, Path(), camera, pixels)))
    return steps


def stepping(
    card: Device,
    scene: Gaussians,
    steps: Sequence[Step],
    techniques: Techniques | None = None,
    losses: Sequence[Loss] = (),
) -> Pass:
    backend = CudaBackend(card, CudaKernels(card, techniques))
    params = Parameters.of(scene, scene.sh_degree).to(card.torch_device)

    def once() -> None:
        for step in steps:
            backend.start(params, step, losses)
        backend.outcomes(wait=True)

    return once


def stepping_in_gsplat(gsplat: Any, card: Device, scene: Gaussians, steps: Sequence[Step]) -> Pass:
    """Trains as gsplat's examples do: its call, autograd, and torch's fused Adam. It is given our
    loss kernels, so that the comparison does not depend on which SSIM is installed."""
    backend, device = CudaBackend(card), card.torch_device
    tensors = scene.means, scene.quats, scene.log_scales, scene.logit_opacities, scene.sh
    parameters = [tensor.to(device, copy=True).requires_grad_() for tensor in tensors]
    adam = torch.optim.Adam(parameters, lr=0, eps=1e-15, fused=True)
    views = [step.target.camera.views(device) for step in steps]

    def once() -> None:
        means, quats, log_scales, logits, sh = parameters
        for step, view in zip(steps, views, strict=True):
            adam.zero_grad()
            gaussians = means, quats, log_scales.exp(), logits.sigmoid(), sh
            lens = view.viewmats, view.intrinsics, view.width, view.height
            planes = gsplat.rasterization(*gaussians, *lens, sh_degree=step.sh_degree, packed=False)
            planes = planes[0][0].permute(2, 0, 1).contiguous()
            backend.begin(step, COLOR_ONLY)
            _, gradient = backend.pictures(step.target, COLOR_ONLY)
            backend.photometric_loss(Planes(planes, None), step, gradient)
            planes.backward(gradient.channels)
            adam.step()

    return once


def stepping_in_shards(group: ProcessGroup, scene: Gaussians, steps: Sequence[Step]) -> Pass:
    shards = ShardedModel(group)
    shards.fill(Parameters.of(scene, scene.sh_degree))

    def once() -> None:
        for step in steps:
            shards.start(step)
        shards.outcomes(wait=True)

    return once


def agreement(found: Tensor, expected: Tensor) -> float:
    """Returns the PSNR between two pictures, as they would be shown."""
    return -10 * (found.clamp(0, 1) - expected.clamp(0, 1)).square().mean().log10().item()

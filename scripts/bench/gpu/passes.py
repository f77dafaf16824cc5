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
from ....splat.backends.step import Loss, Step
from ....splat.backends.targets import target_of
from ....splat.rendering.renderer import Renderer
from ....splat.scene import Scene
from ..cpu_kernels import STILL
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
        target = target_of(View(subject.name, Path(), camera, pixels))
        learning = scene.sh_degree, 0.2, STILL
        steps.append(Step(target, scene.background, Options(), *learning, statistics=False))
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

"""The peer's training step: gsplat's call, autograd, and torch's fused Adam, as in its examples.

It is given our loss kernels, so that the comparison does not turn on which SSIM is installed.
"""

from typing import Any

import torch

from ....raster.cuda.device import Device
from ....splat import Gaussians
from ....splat.backends.cuda.loss import CudaLoss
from ....splat.backends.cuda.photos import DevicePhotos
from ....splat.backends.cuda.step_floats import floats_of
from ....splat.backends.step import Step


class GsplatStep:
    def __init__(self, gsplat: Any, card: Device, scene: Gaussians, steps: list[Step]) -> None:
        self._gsplat, self._card = gsplat, card
        device, camera = card.torch_device, steps[0].target.camera
        tensors = scene.means, scene.quats, scene.log_scales, scene.logit_opacities, scene.sh
        self.parameters = [tensor.to(device, copy=True).requires_grad_() for tensor in tensors]
        self._adam = torch.optim.Adam(self.parameters, lr=0, eps=1e-15, fused=True)
        self._steps = [(step, step.target.camera.views(device)) for step in steps]
        self._photos, self._loss = DevicePhotos(card), CudaLoss(card, camera.height, camera.width)
        self._total = torch.zeros(1, device=device)

    def run_all(self) -> None:
        means, quats, log_scales, logits, sh = self.parameters
        for step, views in self._steps:
            self._adam.zero_grad()
            planes = (
                self._gsplat.rasterization(
                    *(means, quats, log_scales.exp(), logits.sigmoid(), sh),
                    *(views.viewmats, views.intrinsics, views.width, views.height),
                    sh_degree=step.sh_degree,
                    packed=False,
                )[0][0]
                .permute(2, 0, 1)
                .contiguous()
            )
            photo = self._photos.get(step.target)
            with self._card.launching() as launch:
                self._loss.run(launch, planes, photo, floats_of(step), self._total, None)
            planes.backward(self._loss.v_planes)
            self._adam.step()

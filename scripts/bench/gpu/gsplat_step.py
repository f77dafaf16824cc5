"""The peer's training step: gsplat's call, autograd, and torch's fused Adam, as in its examples.

It is given our loss kernels, so that the comparison does not turn on which SSIM is installed.
"""

from typing import Any

import torch

from ....raster.cuda.device import Device
from ....splat import Gaussians
from ....splat.backends.cuda.backend import CudaBackend
from ....splat.backends.step import COLOR_ONLY, Planes, Step


class GsplatStep:
    def __init__(self, gsplat: Any, card: Device, scene: Gaussians, steps: list[Step]) -> None:
        self._gsplat, self._backend = gsplat, CudaBackend(card)
        device = card.torch_device
        tensors = scene.means, scene.quats, scene.log_scales, scene.logit_opacities, scene.sh
        self.parameters = [tensor.to(device, copy=True).requires_grad_() for tensor in tensors]
        self._adam = torch.optim.Adam(self.parameters, lr=0, eps=1e-15, fused=True)
        self._steps = [(step, step.target.camera.views(device)) for step in steps]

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
            self._backend.begin(step, COLOR_ONLY)
            _, gradient = self._backend.pictures(step.target.camera, COLOR_ONLY)
            self._backend.photometric_loss(Planes(planes, None), step, gradient)
            planes.backward(gradient.channels)
            self._adam.step()

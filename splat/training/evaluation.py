"""Scoring a scene against photos."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...raster.backends import render
from ...raster.records import Backend, Options
from ..camera import Camera
from ..captures.capture import View
from ..gaussians import Gaussians
from .losses import mask_weights, photo_over, ssim_map

MAX_PSNR = 100.0  # a perfect match would be infinite, which JSON cannot hold


@dataclass(frozen=True)
class Score:
    psnr: float
    ssim: float
    drawn: Tensor  # [H, W, 3]
    photo: Tensor  # [H, W, 3]

    def side_by_side(self) -> np.ndarray:
        """The render beside the photo, in 8 bits."""
        return (torch.cat([self.drawn, self.photo], 1) * 255).round().byte().cpu().numpy()


class Painter:
    """Draws one scene from any camera."""

    def __init__(
        self,
        scene: Gaussians,
        backend: Backend,
        near_plane: float = 0.01,
        device: torch.device | None = None,
    ) -> None:
        self._scene, self._backend = scene, backend
        self._options = Options(near_plane, antialiased=scene.antialiased)
        self._splats = scene.splats(device)

    @torch.no_grad()
    def draw(self, camera: Camera) -> Tensor:
        """[H, W, 3], not clamped."""
        background = self._splats.means.new_tensor([self._scene.background])
        views = camera.views(background.device)
        return render(self._splats, views, self._options, background, self._backend).color[0]

    def score(self, view: View) -> Score:
        """Over the pixels that the view's mask keeps."""
        drawn = self.draw(view.camera).clamp(0, 1).float()
        photo = photo_over(view.pixels, self._scene.background).to(drawn)
        weights = mask_weights(view.mask, drawn)
        drawn, photo = drawn * weights, photo * weights
        kept = max(weights.mean().item(), 1e-12)
        error = (drawn - photo).square().mean().item() / kept
        ssim = (ssim_map(drawn, photo) * weights).mean().item() / kept
        return Score(-10 * math.log10(max(error, 10 ** (-MAX_PSNR / 10))), ssim, drawn, photo)

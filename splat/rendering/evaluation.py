"""Scoring a scene against photos."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...raster.cpu.machine import default_machine
from ..backends.cpu import _native
from ..backends.losses.photometric import SSIM_RADIUS, mask_weights, photo_over, ssim_map
from ..datasets.capture import View
from ..gaussians import Vector
from .renderer import Renderer

MAX_PSNR = 100.0  # a perfect match would be infinite, which JSON cannot hold
_BAND_ROWS = 128  # at a time: SSIM holds a dozen copies of what it is given


@dataclass(frozen=True)
class Score:
    psnr: float
    ssim: float
    drawn: Tensor  # [H, W, 3]
    photo: Tensor  # [H, W, 3]

    def side_by_side(self) -> np.ndarray:
        """The render beside the photo, in 8 bits."""
        return (torch.cat([self.drawn, self.photo], 1) * 255).round().byte().cpu().numpy()


def score(renderer: Renderer, view: View, gain: Tensor | None = None) -> Score:
    """Over the pixels that the view's mask keeps. `gain` [3] multiplies the render."""
    drawn = renderer.draw(view.camera).color.float()
    drawn = (drawn if gain is None else drawn * gain.to(drawn)).clamp(0, 1)
    background = renderer.scene.background
    photo = photo_over(view.pixels, background).to(drawn)
    if drawn.is_cpu and view.mask is None:
        psnr = decibels(torch.nn.functional.mse_loss(drawn, photo).item())
        return Score(psnr, _kernel_ssim(drawn, view, background), drawn, photo)
    weights = mask_weights(view.mask, drawn)
    drawn, photo = drawn * weights, photo * weights
    kept = max(weights.mean().item(), 1e-12)
    error = (drawn - photo).square().mean().item() / kept
    ssim = _ssim_sum(drawn, photo, weights) / drawn.numel() / kept
    return Score(decibels(error), ssim, drawn, photo)


def _kernel_ssim(drawn: Tensor, view: View, background: Vector) -> float:
    """By the trainer's loss, which is many times as fast as torch."""
    planes = drawn.permute(2, 0, 1).contiguous().numpy()
    photo = np.ascontiguousarray(view.pixels), None, np.array(background, np.float32)
    return 1 - _native.loss(default_machine(), planes, *photo, 1.0, np.empty_like(planes))


def _ssim_sum(drawn: Tensor, photo: Tensor, weights: Tensor) -> float:
    total = 0.0
    for top in range(0, len(drawn), _BAND_ROWS):
        start = max(top - SSIM_RADIUS, 0)
        rows = slice(start, top + _BAND_ROWS + SSIM_RADIUS)
        band = ssim_map(drawn[rows], photo[rows]) * weights[rows]
        total += band[top - start :][:_BAND_ROWS].sum().item()
    return total


def decibels(squared_error: float) -> float:
    return -10 * math.log10(max(squared_error, 10 ** (-MAX_PSNR / 10)))

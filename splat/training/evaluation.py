"""Scoring a scene against photos."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..captures.capture import View
from ..painter import Painter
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


def score(painter: Painter, view: View, gain: Tensor | None = None) -> Score:
    """Over the pixels that the view's mask keeps. `gain` [3] multiplies the render."""
    drawn = painter.draw(view.camera).color.float()
    drawn = (drawn if gain is None else drawn * gain.to(drawn)).clamp(0, 1)
    photo = photo_over(view.pixels, painter.scene.background).to(drawn)
    weights = mask_weights(view.mask, drawn)
    drawn, photo = drawn * weights, photo * weights
    kept = max(weights.mean().item(), 1e-12)
    error = (drawn - photo).square().mean().item() / kept
    ssim = (ssim_map(drawn, photo) * weights).mean().item() / kept
    return Score(decibels(error), ssim, drawn, photo)


def decibels(squared_error: float) -> float:
    return -10 * math.log10(max(squared_error, 10 ** (-MAX_PSNR / 10)))

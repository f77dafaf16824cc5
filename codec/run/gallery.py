"""The best and the worst views, each beside its photo."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ...splat import View
from ...splat.datasets.consistency.thumbnails import evenly
from ...splat.rendering.evaluation import decibels
from ...splat.rendering.renderer import Renderer
from ...splat.train.camera_opt.optimizer import CameraOptimizer

SHOWN = 3  # of the best views, and of the worst
PAIR_SIZE = 1400, 700  # the most pixels of a render and its photo together


@dataclass
class Gallery:
    """Keeps every view's PSNR, and the pictures of the best and the worst so far."""

    psnrs: dict[str, float] = field(default_factory=dict)
    pairs: dict[str, Image.Image] = field(default_factory=dict)  # a render beside its photo

    def add(self, name: str, psnr: float, pair: np.ndarray) -> None:
        self.psnrs[name] = psnr
        shown = {*self.best(), *self.worst()}
        if name in shown:
            self.pairs[name] = Image.fromarray(pair)
            self.pairs[name].thumbnail(PAIR_SIZE, Image.Resampling.BOX)
        self.pairs = {name: image for name, image in self.pairs.items() if name in shown}

    def best(self) -> list[str]:
        return self._ranked()[: min(SHOWN, (len(self.psnrs) + 1) // 2)]

    def worst(self) -> list[str]:
        return self._ranked()[::-1][: min(SHOWN, len(self.psnrs) // 2)]

    def _ranked(self) -> list[str]:
        return sorted(self.psnrs, key=lambda name: -self.psnrs[name])


def sample_views(views: Sequence[View], count: int) -> list[View]:
    return [views[index] for index in evenly(len(views), count)]


def compare(renderer: Renderer, view: View, cameras: CameraOptimizer) -> tuple[float, np.ndarray]:
    """Returns the PSNR, and the render beside the photo, at the view's learnt pose and exposure.

    It is quicker than `score`, which spends most of its time on SSIM.
    """
    drawn = renderer.draw(cameras.corrected(view).camera).color.float().cpu().numpy()
    drawn = (drawn * (255 * np.array(cameras.gain(view) or 1, np.float32))).clip(0, 255)
    photo = view.pixels[..., :3].astype(np.float32)
    if view.pixels.shape[2] == 4:
        photo += (255 - view.pixels[..., 3:]) * np.array(renderer.scene.background, np.float32)
    kept = 1.0
    if view.mask is not None:
        weights = view.mask[..., None] / np.float32(255)
        drawn, photo, kept = drawn * weights, photo * weights, max(float(weights.mean()), 1e-12)
    error = float(np.square(drawn - photo).mean()) / 255**2 / kept
    return decibels(error), (np.hstack([drawn, photo]) + 0.5).astype(np.uint8)


def data_url(image: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    image.save(file, kind, quality=88, compress_level=3)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"

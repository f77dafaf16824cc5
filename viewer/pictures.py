"""Ways to show what a renderer draws, as 8-bit RGB."""

import io
import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..splat.camera import Camera
from ..splat.gaussians import Vector
from ..splat.picture import Picture
from ..splat.rendering.renderer import Renderer

# From dark to bright, so that it also reads in grey.
RAMP = (12, 10, 48), (70, 32, 130), (176, 52, 118), (240, 112, 60), (252, 204, 72), (255, 252, 220)
_COLORS = np.stack(
    [np.interp(np.arange(256), np.linspace(0, 255, len(RAMP)), c) for c in np.transpose(RAMP)], 1
).round()
HEAT_TILE = 16  # pixels a side: the usual unit of published counts
HOTTEST = 10_000  # Gaussians in a tile


def to_bytes(values: Tensor) -> np.ndarray:
    """Converts values in 0..1 to bytes, clamped and rounded."""
    return values.mul(255).add_(0.5).clamp_(0, 255).byte().cpu().numpy()


def png(pixels: np.ndarray) -> bytes:
    return _encoded(pixels, "PNG", compress_level=1)


def jpeg(pixels: np.ndarray, quality: int) -> bytes:
    return _encoded(pixels, "JPEG", quality=quality, subsampling=0)


def depth_range(views: Iterable[Picture]) -> tuple[float, float]:
    """Returns the nearest and the furthest depth, without outliers."""
    samples = []
    for layers in views:
        step = max(1, math.isqrt(layers.transmittance.numel() // 10_000))
        depth, alpha = layers.depth[::step, ::step], layers.alpha[::step, ::step]
        samples.append(depth[alpha > alpha.max() / 2].cpu().numpy())
    depths = np.concatenate(samples)
    if not len(depths := depths[np.isfinite(depths) & (depths > 0)]):
        return 1.0, 2.0
    near, far = np.quantile(depths, [0.01, 0.99]).tolist()
    return near, max(far, near * 1.001)


def depth_picture(layers: Picture, near: float, far: float, background: Vector) -> np.ndarray:
    """Colours the depth, with near as bright. The scale is logarithmic, so a backdrop does not
    flatten the subject."""
    nearness = (far / layers.depth.clamp(near, far)).log_() / math.log(far / near)
    levels = torch.from_numpy(to_bytes(nearness.nan_to_num_())).int()
    colors = torch.from_numpy(_COLORS / 255).float()[levels]
    clear = layers.transmittance.cpu().float()[..., None]
    return to_bytes(colors.lerp_(colors.new_tensor(background), clear))


def opacity_picture(layers: Picture) -> np.ndarray:
    return np.repeat(to_bytes(layers.alpha)[..., None], 3, axis=2)


def tile_counts(renderer: Renderer, camera: Camera) -> np.ndarray:
    """Returns how many Gaussians' bounding boxes touch each tile, [rows, columns]."""
    footprints = renderer.footprints(camera)
    shown = footprints.radii[0, :, 0] > 0
    centres, radii = footprints.means2d[0][shown], footprints.radii[0][shown]
    columns, rows = -(-camera.width // HEAT_TILE), -(-camera.height // HEAT_TILE)
    limit = centres.new_tensor([columns, rows])
    left, top = ((centres - radii) / HEAT_TILE).floor().clamp_min(0).minimum(limit).long().T
    right, bottom = ((centres + radii) / HEAT_TILE).ceil().clamp_min(0).minimum(limit).long().T

    def corners(x: Tensor, y: Tensor) -> Tensor:
        return torch.bincount(y * (columns + 1) + x, minlength=(rows + 1) * (columns + 1))

    # Summing a box's signed corners along both axes fills it.
    edges = (
        corners(left, top) + corners(right, bottom) - corners(right, top) - corners(left, bottom)
    )
    return edges.view(rows + 1, columns + 1).cumsum(0).cumsum(1)[:rows, :columns].cpu().numpy()


def heat_picture(counts: np.ndarray, width: int, height: int) -> np.ndarray:
    levels = (255 * np.log1p(counts) / math.log1p(HOTTEST)).clip(0, 255).round().astype(int)
    tiles = _COLORS[levels].astype(np.uint8)
    return tiles.repeat(HEAT_TILE, 0).repeat(HEAT_TILE, 1)[:height, :width]


def on_canvas(camera: Camera, width: int, height: int) -> Camera:
    """Returns a camera that shows this one's whole picture, letterboxed to another size."""
    scale = min(width / camera.width, height / camera.height)
    cx = (camera.cx - camera.width / 2) * scale + width / 2
    cy = (camera.cy - camera.height / 2) * scale + height / 2
    lens = {"fx": camera.fx * scale, "fy": camera.fy * scale, "cx": cx, "cy": cy}
    return replace(camera, **lens, width=width, height=height)


def _encoded(pixels: np.ndarray, kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()

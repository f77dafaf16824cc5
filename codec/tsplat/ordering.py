"""The order of a file: tiers by importance, chunks and groups by place, blocks by colour."""

import math

import numpy as np
import torch

from ...raster.packed import GROUP, TEXELS
from ...splat.gaussians import SH_DC, Gaussians
from ...splat.morton import morton_order

CHUNK = 32 * GROUP  # about 150 kB: its tables are then 2% of it
FIRST_TIER_SHARE = 1 / 64
LARGEST_TIER_SHARE = 1 / 3  # more tiers suit each Gaussian better, but spread them more thinly
LEAST_CONTRAST = (
    0.25  # a Gaussian of the background's colour is missed less, but still hides others
)
COMPARED_COMPONENTS = 6
# A group's whole width counts as this much colour. Without it, positions lose what colours gain.
PLACE_AS_COLOR = 0.15
_POWER_STEPS = 3


def chunks_of(scene: Gaussians, weights: np.ndarray) -> list[np.ndarray]:
    """Each chunk's Gaussians. A tier covers the whole scene, and the first is a single chunk."""
    means, colors = scene.means.numpy(), (0.5 + SH_DC * scene.sh[:, 0].numpy()).clip(0, 1)
    contrast = np.abs(colors - np.array(scene.background, np.float32)).mean(1)
    ranked = np.argsort(-weights * (LEAST_CONTRAST + contrast), kind="stable")
    chunks, size, done = [], min(CHUNK, len(ranked) * FIRST_TIER_SHARE), 0
    while done < len(ranked):
        tier = ranked[done : done + math.ceil(size / GROUP) * GROUP]
        tier = tier[morton_order(torch.from_numpy(means[tier])).numpy()]
        groups, parts = math.ceil(len(tier) / GROUP), math.ceil(len(tier) / CHUNK)
        chunks += np.split(tier, np.arange(1, parts) * groups // parts * GROUP)
        done += len(tier)
        size = min(done, len(ranked) * LARGEST_TIER_SHARE)
    return chunks


def alike_in_blocks(colors: np.ndarray, variations: np.ndarray, means: np.ndarray) -> np.ndarray:
    """An order of whole groups that keeps each Gaussian in its group. `variations` [N, K] is how
    much of each component a Gaussian has.

    Halves each group across its principal axis, and the halves again, down to blocks. A block's
    Gaussians keep their order, so that their positions stay cheap.
    """
    places = means.reshape(-1, GROUP, 3).astype(np.float64)
    places -= places[:, :1].copy()
    places *= PLACE_AS_COLOR / places.std(1, keepdims=True).mean(2, keepdims=True).clip(1e-30)
    parts = colors, variations[:, :COMPARED_COMPONENTS], places.reshape(-1, 3)
    features = np.hstack(parts, dtype=np.float32)
    order, size = np.arange(len(features)), GROUP
    while size > TEXELS:
        sets = features.take(order, 0).reshape(-1, size, features.shape[1])
        mean = np.full((1, size), 1 / size, np.float32) @ sets
        spread = sets.swapaxes(1, 2) @ sets / size - mean.swapaxes(1, 2) * mean
        axis = spread.diagonal(0, 1, 2)[..., None]
        for _ in range(_POWER_STEPS):
            axis = spread @ (axis / np.abs(axis).max(1, keepdims=True).clip(1e-20))
        ranks = (sets @ axis)[..., 0].argsort(1, kind="stable")
        order = np.take_along_axis(order.reshape(-1, size), ranks, 1).ravel()
        size //= 2
    return np.sort(order.reshape(-1, TEXELS), 1).ravel()

"""Matching corners between neighbouring photos. The poses play no part in it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ..lens import Lens
from .thumbnails import SIDE, Thumbnail

CORNERS = 400
_WEAKEST = 2.0  # of a corner: its structure tensor's smaller eigenvalue, in grey levels squared
_PATCH = np.mgrid[-3:4, -3:4].reshape(2, -1).T  # in steps that follow the thumbnail's size
_ALIKE = 0.7  # the least correlation of two patches
_NEIGHBOURS, _SUPPORT = 8, 4  # so many of a true match's neighbours are so in both photos
_STILL = 1.5  # pixels: what moves less is a watermark, a mask's edge or the room round a turntable


@dataclass(frozen=True, eq=False)
class Features:
    lens: Lens  # the thumbnail's
    pixels: np.ndarray  # [F, 2]
    rays: np.ndarray  # [F, 3], of unit length, in the camera's frame
    descriptors: np.ndarray  # [F, D], of unit length


def find_features(thumbnail: Thumbnail) -> Features:
    """Shi and Tomasi's corners, each described by the colours around it."""
    from scipy.ndimage import gaussian_filter, maximum_filter  # most captures need no matching

    step = 2 if max(thumbnail.pixels.shape) > SIDE / 2 else 1
    image = gaussian_filter(thumbnail.pixels.astype(np.float32), (step / 2, step / 2, 0))
    border = step * _PATCH.max()
    strength = np.zeros(image.shape[:2], np.float32)
    if min(strength.shape) > 2 * border:
        down, across = np.gradient(image.mean(axis=2))
        a, b, c = (gaussian_filter(m, 0.75 * step) for m in (across**2, across * down, down**2))
        inner = slice(border, -border), slice(border, -border)
        strength[inner] = ((a + c) / 2 - np.hypot((a - c) / 2, b))[inner]
    is_peak = (strength == maximum_filter(strength, 2 * step + 1)) & (strength > _WEAKEST)
    if (
        thumbnail.mask is not None
    ):  # what is hidden may have moved, as a room round a turntable does
        is_peak &= thumbnail.mask
    peaks = np.argwhere(is_peak)[np.argsort(-strength[is_peak], kind="stable")[:CORNERS]]
    pixels = peaks[:, ::-1] + 0.5
    rays = thumbnail.rays(pixels)
    known = np.isfinite(rays[:, 2])
    y, x = (peaks[known, None] + step * _PATCH).transpose(2, 0, 1)
    patches = image[y, x].reshape(len(y), 3 * len(_PATCH))
    patches -= patches.mean(axis=1, keepdims=True)
    patches /= np.linalg.norm(patches, axis=1, keepdims=True) + 1e-6
    return Features(thumbnail.lens, pixels[known], rays[known], patches)


def match(first: Features, second: Features) -> tuple[np.ndarray, np.ndarray]:
    """The rays [M, 3] in each photo of corners that are each other's best, and move as those
    around them do."""
    none = np.empty((0, 3)), np.empty((0, 3))
    if not (len(first.pixels) and len(second.pixels)):
        return none
    likeness = first.descriptors @ second.descriptors.T
    best = likeness.argmax(axis=1)
    mutual = likeness.argmax(axis=0)[best] == np.arange(len(best))
    moved = np.linalg.norm(first.pixels - second.pixels[best], axis=1) > _STILL
    own = np.flatnonzero(mutual & moved & (likeness.max(axis=1) > _ALIKE))
    if len(own) <= 2 * _NEIGHBOURS:  # among so few, any two are neighbours by chance
        return none
    here, there = (
        np.asarray(KDTree(pixels).query(pixels, k=1 + _NEIGHBOURS)[1])[:, 1:]
        for pixels in (first.pixels[own], second.pixels[best[own]])
    )
    own = own[(here[:, :, None] == there[:, None]).sum(axis=(1, 2)) >= _SUPPORT]
    return first.rays[own], second.rays[best[own]]

"""Resampling a distorted photo to the pinhole camera with the same size and intrinsics."""

import numpy as np
import torch
from torch.nn.functional import grid_sample

from .lens import Lens


class Undistortion:
    """Where each pinhole pixel lies in the photos of one lens."""

    def __init__(self, lens: Lens) -> None:
        x = ((np.arange(lens.width) + 0.5 - lens.cx) / lens.fx).astype(np.float32)
        y = ((np.arange(lens.height) + 0.5 - lens.cy) / lens.fy).astype(np.float32)
        x, y = lens.distortion.apply(x[None, :], y[:, None])
        with np.errstate(over="ignore"):  # the photo's edges are at -1 and 1
            u = (x * lens.fx + lens.cx) * (2 / lens.width) - 1
            v = (y * lens.fy + lens.cy) * (2 / lens.height) - 1
        valid = (np.abs(u) <= 1) & (np.abs(v) <= 1)
        # Invalid pixels repeat the border, so that windowed losses meet no false edge.
        grid = np.nan_to_num(np.stack([u, v], axis=-1), copy=False, nan=1).clip(-1, 1)
        self._grid = torch.from_numpy(grid)[None]
        self._valid = None if valid.all() else valid.astype(np.uint8) * np.uint8(255)

    def photo(self, pixels: np.ndarray) -> np.ndarray:
        """Bicubic, since bilinear would blur the photo in rings."""
        planes = self._sample(pixels.transpose(2, 0, 1), "bicubic")
        if len(planes) == 4:
            np.minimum(planes[:3], planes[3], out=planes[:3])  # ringing must not outshine alpha
        return np.stack(list(planes), axis=-1)

    def mask(self, mask: np.ndarray | None) -> np.ndarray | None:
        """The pixels that the photo saw, and to which no masked pixel contributes."""
        if mask is None:
            return self._valid
        # Shrunk by a pixel, the bilinear footprint covers the bicubic one.
        padded = np.pad(mask, 1, mode="edge")
        rows = padded[:-2] & padded[1:-1] & padded[2:]
        shrunk = rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]
        kept = (self._sample(shrunk[None], "bilinear")[0] == 255) * np.uint8(255)
        return kept if self._valid is None else kept & self._valid

    def _sample(self, planes: np.ndarray, mode: str) -> np.ndarray:
        source = torch.from_numpy(np.ascontiguousarray(planes, np.float32))[None]
        result = grid_sample(source, self._grid, mode, "border", align_corners=False)[0].numpy()
        return np.rint(result.clip(0, 255, out=result), out=result).astype(np.uint8)

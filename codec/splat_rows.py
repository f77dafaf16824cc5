"""Gaussians as numpy arrays on their way to or from a file, and keeping them finite."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ..splat.errors import InputError
from ..splat.gaussians import Gaussians

OPAQUE_LOGIT = 20.0  # stands for infinity: its sigmoid is 1 in float32
FLAT_LOG_SCALE = -20.0  # stands for minus infinity, as in compressed PLY


class SceneWarning(UserWarning):
    """Part of a scene could not be read or written, and was left out."""


@dataclass(frozen=True, eq=False)
class SplatRows:
    """The tensors of `Gaussians`, as float32 arrays."""

    means: np.ndarray
    quats: np.ndarray
    log_scales: np.ndarray
    logit_opacities: np.ndarray
    sh: np.ndarray

    @staticmethod
    def of(scene: Gaussians) -> "SplatRows":
        tensors = (scene.means, scene.quats, scene.log_scales, scene.logit_opacities, scene.sh)
        return SplatRows(*(t.detach().to("cpu", torch.float32).numpy() for t in tensors))

    def gaussians(self) -> Gaussians:
        arrays = (self.means, self.quats, self.log_scales, self.logit_opacities, self.sh)
        means, quats, log_scales, logit_opacities, sh = (
            torch.from_numpy(np.ascontiguousarray(array, np.float32)) for array in arrays
        )
        return Gaussians(means, quats, log_scales, logit_opacities, sh)

    def finite(self, path: Path) -> "SplatRows":
        """Replaces the infinities that mean opaque, clear and flat, and drops undrawable rows."""
        log_scales = np.where(np.isneginf(self.log_scales), FLAT_LOG_SCALE, self.log_scales)
        logits = np.nan_to_num(
            self.logit_opacities, nan=np.nan, posinf=OPAQUE_LOGIT, neginf=-OPAQUE_LOGIT
        )
        arrays = (self.means, self.quats, log_scales, logits, self.sh)
        keep = self.quats.any(axis=1)
        for array in arrays:
            keep &= np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
        if keep.all():
            return SplatRows(*arrays)
        cause = "have NaN or infinite values, or no rotation"
        if not keep.any():
            raise InputError(
                path, f"all {keep.size:,} Gaussians {cause}.", "Train or export the scene again."
            )
        message = f"{path}: dropped {(~keep).sum():,} of {keep.size:,} Gaussians that {cause}."
        warnings.warn(message, SceneWarning, stacklevel=4)
        return SplatRows(*(array[keep] for array in arrays))


def logit(opacities: np.ndarray) -> np.ndarray:
    """Infinite at 0 and 1, and beyond."""
    clamped = opacities.clip(0, 1)
    with np.errstate(divide="ignore"):
        return np.log(clamped) - np.log1p(-clamped)

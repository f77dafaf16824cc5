"""Gaussians as numpy arrays on their way to or from a file, and keeping them finite."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from ...splat.errors import InputError
from ...splat.gaussians import Gaussians

OPAQUE_LOGIT = 20.0  # stands for infinity: its sigmoid is 1 in float32
FLAT_LOG_SCALE = -20.0  # stands for minus infinity, as in compressed PLY


class SceneWarning(UserWarning):
    """Part of a scene could not be read or written as it is, or its meaning had to be assumed."""


def note(path: Path, text: str) -> None:
    """Warns of something about a file that is being read."""
    warnings.warn(f"{path}: {text}", SceneWarning, stacklevel=2)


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

    @staticmethod
    def zeros(count: int, degree: int) -> "SplatRows":
        shapes = (3,), (4,), (3,), (), ((degree + 1) ** 2, 3)
        return SplatRows(*(np.zeros((count, *shape), np.float32) for shape in shapes))

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, chosen: np.ndarray | slice) -> "SplatRows":
        return SplatRows(*(array[chosen] for array in vars(self).values()))

    @property
    def degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    @property
    def opacities(self) -> np.ndarray:
        return expit(self.logit_opacities)

    def gaussians(self, like: Gaussians | None = None) -> Gaussians:
        """Carrying what `like` carries, if given."""
        tensors: dict[str, Any] = {
            name: torch.from_numpy(np.require(array, np.float32, ["C", "A", "W"]))
            for name, array in vars(self).items()
        }
        return Gaussians(**tensors) if like is None else replace(like, **tensors)

    def finite(self, path: Path, report: Callable[[str], None] | None = None) -> "SplatRows":
        """The drawable ones. Says what it drops to `report`, or else in a warning."""
        kept = self.drawable()
        account_for_dropped(path, len(kept), len(self), report)
        return kept

    @np.errstate(invalid="ignore")  # a file may hold a NaN that signals
    def drawable(self) -> "SplatRows":
        """Replaces the infinities that mean opaque, clear and flat, and drops undrawable rows."""
        if self._is_all_drawable():
            return self
        log_scales = np.where(np.isneginf(self.log_scales), FLAT_LOG_SCALE, self.log_scales)
        logits = np.nan_to_num(
            self.logit_opacities, nan=np.nan, posinf=OPAQUE_LOGIT, neginf=-OPAQUE_LOGIT
        )
        arrays = (self.means, self.quats, log_scales, logits, self.sh)
        keep = np.asarray(self.quats.any(axis=1))
        for array in arrays:
            keep &= np.isfinite(array).all(axis=tuple(range(1, array.ndim)))
        return SplatRows(*arrays) if keep.all() else SplatRows(*arrays)[keep]

    def _is_all_drawable(self) -> bool:
        """Several times as fast as asking each row. A NaN is both the least and the greatest."""
        ends = [end(initial=0) for array in vars(self).values() for end in (array.min, array.max)]
        any_of_four = np.not_equal(self.quats, 0, order="C").view(np.uint32)
        return bool(np.isfinite(ends).all() and any_of_four.all())


def account_for_dropped(
    path: Path, kept: int, total: int, report: Callable[[str], None] | None = None
) -> None:
    if kept == total:
        return
    cause = "have NaN or infinite values, or no rotation"
    if not kept:
        raise InputError(
            path, f"all {total:,} Gaussians {cause}.", "Train or export the scene again."
        )
    dropped = f"{total - kept:,} of {total:,} Gaussians that {cause}"
    if report:
        report(f"drops {dropped}")
    else:
        warnings.warn(f"{path}: dropped {dropped}.", SceneWarning, stacklevel=5)


def logit(opacities: np.ndarray) -> np.ndarray:
    """Infinite at 0 and 1, and beyond."""
    clamped = opacities.clip(0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(clamped) - np.log1p(-clamped)


def log_of(scales: np.ndarray) -> np.ndarray:
    """Minus infinity at 0, and NaN below, for `finite` to deal with."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(scales, dtype=np.float32)


def log_scales_of(path: Path, scales: np.ndarray) -> np.ndarray:
    """For formats that store lengths, where some writers store logarithms. One negative value
    among many is only a bad Gaussian."""
    with np.errstate(invalid="ignore"):  # a NaN may signal
        if 100 * (scales < 0).sum() <= scales.size:
            return log_of(scales)
    note(path, "its scales are often negative, so they were read as logarithms.")
    return scales.astype(np.float32)


def joined(parts: Sequence[SplatRows]) -> SplatRows:
    """One after another, at the highest SH degree among them."""
    if len(parts) == 1:
        return parts[0]
    degree = max((part.degree for part in parts), default=0)
    whole, start = SplatRows.zeros(sum(map(len, parts)), degree), 0
    for part in parts:
        for target, source in zip(vars(whole).values(), vars(part).values(), strict=True):
            target[start:][tuple(map(slice, source.shape))] = source
        start += len(part)
    return whole

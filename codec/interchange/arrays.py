"""Gaussians as numpy arrays on their way to or from a file, and the encodings of their colours,
rotations, scales and opacities that several formats share."""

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
from ...splat.gaussians import SH_DC, Gaussians
from ...splat.srgb import to_srgb

OPAQUE_LOGIT = 20.0  # stands for infinity: its sigmoid is 1 in float32
FLAT_LOG_SCALE = -20.0  # stands for minus infinity, as in compressed PLY
# Generous bounds, so that one wild value cannot take the resolution of a range that is shared.
COLOR_BOUNDS = -4.0, 5.0
LOG_SCALE_BOUNDS = -80.0, 80.0  # their exponentials are finite in float32
# For each largest component, where the other three are.
_OTHERS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])
_DARKEST = 1 / 255  # linear; the sRGB curve's slope is taken no nearer to black


class SceneWarning(UserWarning):
    """Part of a scene could not be read or written as it is, or its meaning had to be assumed."""


def note(path: Path, text: str) -> None:
    """Issues a SceneWarning about a file that is being read."""
    warnings.warn(f"{path}: {text}", SceneWarning, stacklevel=2)


@dataclass(frozen=True, eq=False)
class GaussianArrays:
    """The tensors of `Gaussians`, as float32 arrays."""

    means: np.ndarray
    quats: np.ndarray
    log_scales: np.ndarray
    logit_opacities: np.ndarray
    sh: np.ndarray

    @staticmethod
    def of(scene: Gaussians) -> "GaussianArrays":
        tensors = (scene.means, scene.quats, scene.log_scales, scene.logit_opacities, scene.sh)
        return GaussianArrays(*(t.detach().to("cpu", torch.float32).numpy() for t in tensors))

    @staticmethod
    def zeros(count: int, degree: int) -> "GaussianArrays":
        shapes = (3,), (4,), (3,), (), ((degree + 1) ** 2, 3)
        return GaussianArrays(*(np.zeros((count, *shape), np.float32) for shape in shapes))

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, chosen: np.ndarray | slice) -> "GaussianArrays":
        return GaussianArrays(*(array[chosen] for array in vars(self).values()))

    @property
    def degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    @property
    def opacities(self) -> np.ndarray:
        return expit(self.logit_opacities)

    def gaussians(self, like: Gaussians | None = None) -> Gaussians:
        """Returns a scene of these arrays, with the metadata of `like` if it is given."""
        tensors: dict[str, Any] = {
            name: torch.from_numpy(np.require(array, np.float32, ["C", "A", "W"]))
            for name, array in vars(self).items()
        }
        return Gaussians(**tensors) if like is None else replace(like, **tensors)

    def finite(self, path: Path, report: Callable[[str], None] | None = None) -> "GaussianArrays":
        """Returns the drawable Gaussians, and counts the rest to `report` or in a warning."""
        kept = self.drawable()
        report_dropped(path, len(kept), len(self), report)
        return kept

    @np.errstate(invalid="ignore")  # a file may hold a NaN that signals
    def drawable(self) -> "GaussianArrays":
        """Makes the infinities of opacity and flatness finite, and drops undrawable rows."""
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
        return GaussianArrays(*arrays) if keep.all() else GaussianArrays(*arrays)[keep]

    def _is_all_drawable(self) -> bool:
        """Tests all rows at once, several times faster. A NaN shows in both min and max."""
        ends = [end(initial=0) for array in vars(self).values() for end in (array.min, array.max)]
        any_of_four = np.not_equal(self.quats, 0, order="C").view(np.uint32)
        return bool(np.isfinite(ends).all() and any_of_four.all())


def report_dropped(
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
    """Returns the inverse sigmoid, which is infinite at 0 and 1 and beyond."""
    clamped = opacities.clip(0, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(clamped) - np.log1p(-clamped)


def log_of(scales: np.ndarray) -> np.ndarray:
    """Returns logarithms without warnings. `finite` handles the infinities and NaNs."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(scales, dtype=np.float32)


def log_scales_of(path: Path, scales: np.ndarray) -> np.ndarray:
    """Returns the logarithms of stored lengths. If many are negative, the writer stored logarithms
    already; a single one is only a bad Gaussian."""
    with np.errstate(invalid="ignore"):  # a NaN may signal
        if 100 * (scales < 0).sum() <= scales.size:
            return log_of(scales)
    note(path, "its scales are often negative, so they were read as logarithms.")
    return scales.astype(np.float32)


def joined(parts: Sequence[GaussianArrays]) -> GaussianArrays:
    """Concatenates the parts, at the highest SH degree among them."""
    if len(parts) == 1:
        return parts[0]
    degree = max((part.degree for part in parts), default=0)
    whole, start = GaussianArrays.zeros(sum(map(len, parts)), degree), 0
    for part in parts:
        for target, source in zip(vars(whole).values(), vars(part).values(), strict=True):
            target[start:][tuple(map(slice, source.shape))] = source
        start += len(part)
    return whole


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values.clip(0, 255)).astype(np.uint8)


def to_colors(base_sh: np.ndarray) -> np.ndarray:
    return 0.5 + SH_DC * base_sh


def from_colors(colors: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # what is not finite is dropped later, and counted
        return (colors - 0.5) / SH_DC


def unit_quats(quats: np.ndarray) -> np.ndarray:
    wide = quats.astype(np.float64)  # squares of float32 can overflow or vanish
    return (wide / np.sqrt(np.einsum("nk,nk->n", wide, wide))[:, None]).astype(np.float32)


def to_smallest_three(quats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Encodes quaternions as the index of the largest component [N], and the other three [N, 3]
    scaled to -1..1, with the sign that makes the largest positive."""
    quats = unit_quats(quats)
    largest = np.abs(quats).argmax(axis=1)
    signs = np.sign(np.take_along_axis(quats, largest[:, None], axis=1))
    others = np.take_along_axis(quats, _OTHERS[largest], axis=1)
    return largest, (others * signs * math.sqrt(2)).clip(-1, 1)


def from_smallest_three(largest: np.ndarray, others: np.ndarray) -> np.ndarray:
    smaller = others * np.float32(math.sqrt(0.5))
    is_largest = largest[:, None] == np.arange(4)
    quats = np.empty((len(largest), 4), np.float32)
    quats[is_largest] = missing_component(smaller)
    quats[~is_largest] = smaller.ravel()
    return quats


def missing_component(three: np.ndarray) -> np.ndarray:
    """Returns the fourth component of unit quaternions, taking it to be positive."""
    return np.sqrt(np.maximum(0, 1 - np.einsum("nk,nk->n", three, three)))


def convert_to_srgb(sh: np.ndarray) -> None:
    """Converts linear harmonics to sRGB in place: exactly for the base colour, and to first order
    for the view-dependent part."""
    linear = to_colors(sh[:, 0])
    sh[:, 0] = from_colors(to_srgb(linear))
    sh[:, 1:] *= 1.055 / 2.4 * np.maximum(linear, _DARKEST)[:, None] ** (1 / 2.4 - 1)


def note_linear_colors(path: Path) -> None:
    note(path, "its linear colours became sRGB, so they blend slightly differently.")

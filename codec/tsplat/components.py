"""The shapes of view-dependent colour that matter most in a chunk, and how much each matters."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg
import torch

from ...raster.packed import GROUP
from ...raster.reference import sh_basis
from .texture_planes import BASIS_UNIT

_SAMPLES = 128  # Gaussians whose views stand for the chunk's


@dataclass(frozen=True, eq=False)
class Components:
    basis: np.ndarray  # [K, K] int8, the strongest first
    amounts: np.ndarray  # [N, 3, K]: of each in each colour axis, as errors if it were dropped

    def energies(self) -> np.ndarray:
        """[G, K, 3]: summed over each group."""
        groups = self.amounts.reshape(len(self.amounts) // GROUP, GROUP, *self.amounts.shape[1:])
        return np.square(groups).sum(1).swapaxes(1, 2)


def components_of(
    means: np.ndarray, sh: np.ndarray, weights: np.ndarray, positions: np.ndarray
) -> Components:
    """`sh` is [N, K, 3]. `weights` is [N, V + 1]: from each of `positions`, and from all around."""
    count, higher, _ = sh.shape
    if not higher:
        return Components(np.zeros((0, 0), np.int8), np.zeros((count, 3, 0), np.float32))
    total = weights.sum(1)
    # Gaussians are sampled as often as they weigh.
    marks = (np.arange(_SAMPLES) + 0.5) / _SAMPLES * total.sum(dtype=np.float64)
    sample = np.searchsorted(total.cumsum(dtype=np.float64), marks).clip(max=count - 1)
    metric = _metric(means[sample], weights[sample] / total[sample, None], positions, higher)
    rows = (sh.swapaxes(1, 2) * np.sqrt(total / total.max())[:, None, None]).reshape(
        -1, GROUP, higher
    )
    # Many small products: BLAS would start threads of its own for one large one.
    spread = (rows.swapaxes(1, 2) @ rows).sum(0, np.float64)
    # The directions are orthonormal under the metric, so the components' errors simply add.
    directions = scipy.linalg.eigh(metric @ spread @ metric, metric)[1][:, ::-1]
    basis = np.rint(directions / np.abs(directions).max(0) * BASIS_UNIT).T.astype(
        np.int8, order="C"
    )
    amounts = rows @ (metric @ directions * np.sqrt(total.max())).astype(np.float32)
    return Components(basis, amounts.reshape(count, 3, higher))


def _metric(
    means: np.ndarray, shares: np.ndarray, positions: np.ndarray, higher: int
) -> np.ndarray:
    """The mean covariance of the harmonics over the directions that a Gaussian is seen from."""
    offsets = means[:, None].astype(np.float64) - positions
    offsets /= np.linalg.norm(offsets, axis=-1, keepdims=True).clip(1e-300)
    degree = round((higher + 1) ** 0.5) - 1
    values = sh_basis(torch.from_numpy(offsets), degree)[..., 1:].numpy()
    weighted = values * shares[:, :-1, None]
    usual = weighted.sum(1)
    seen = (weighted.swapaxes(1, 2) @ values).sum(0) - usual.T @ usual
    return seen / len(means) + np.eye(higher) * max(shares[:, -1].mean(), 1e-3) / (4 * np.pi)

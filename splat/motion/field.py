"""A smooth motion of many Gaussians, given by that of a few nodes among them."""

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from . import recipe


class Field:
    def __init__(self, means: np.ndarray, spacing: float) -> None:
        """A node stands at the middle of the `means` [N, 3] in each occupied voxel."""
        self.nodes, self._spacing = _voxel_means(means, spacing), spacing
        count = min(recipe.NODES_A_GAUSSIAN, len(self.nodes))
        distances, nearest = KDTree(self.nodes).query(means, k=count)
        weights = np.exp(-2 * np.square(np.reshape(distances, (-1, count)) / spacing))
        weights /= weights.sum(1, keepdims=True)
        parts = weights.astype(np.float32).ravel(), np.ravel(nearest)
        starts = np.arange(len(means) + 1) * count
        self._weights = sparse.csr_array((*parts, starts), (len(means), len(self.nodes)))
        self._transposed = self._weights.T

    def spread(self, at_nodes: np.ndarray) -> np.ndarray:
        """[nodes, D] to [N, D]."""
        return self._weights @ at_nodes

    def gather(self, at_means: np.ndarray) -> np.ndarray:
        """The adjoint of `spread`."""
        return self._transposed @ at_means

    def smoothed(self, at_means: np.ndarray, trust: np.ndarray) -> np.ndarray:
        """Each takes its neighbourhood's average, weighted by `trust` [N, 1]."""
        return self.spread(self.gather(at_means * trust) / self.gather(trust).clip(1e-20))

    def turns(self, means: np.ndarray, shifts: np.ndarray, trust: np.ndarray) -> np.ndarray:
        """[N, 3]: the small rotation, as axis times angle, that best explains the `shifts` of each
        one's neighbourhood."""
        means = means - means.mean(0, dtype=np.float64)
        squares = (means[:, :, None] * means[:, None]).reshape(-1, 9)
        sums = self.gather(
            np.concatenate([means, shifts, np.cross(means, shifts), squares], 1) * trust
        )
        centre, drift, twist, square = np.split(sums / self.gather(trust).clip(1e-20), [3, 6, 9], 1)
        spread = square.reshape(-1, 3, 3) - centre[:, :, None] * centre[:, None]
        # A node with few Gaussians, or all in a line, says little about its rotation.
        size = np.trace(spread, axis1=1, axis2=2) + (recipe.STIFFNESS * self._spacing) ** 2
        inertia = size[:, None, None] * np.eye(3) - spread
        return self.spread(
            np.linalg.solve(inertia, (twist - np.cross(centre, drift))[..., None])[..., 0]
        )


def voxels_of(means: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The occupied voxels [V, 3], as whole numbers, and which one [N] each mean is in."""
    voxels = np.floor((means - means[0]) / size).clip(-(2**19), 2**19).astype(np.int64)
    keys = voxels[:, 0] * (1 << 42) + voxels[:, 1] * (1 << 21) + voxels[:, 2]
    _, first, voxel_of = np.unique(keys, return_index=True, return_inverse=True)
    return voxels[first], voxel_of


def _voxel_means(means: np.ndarray, size: float) -> np.ndarray:
    voxel_of = voxels_of(means, size)[1]
    sums = np.stack([np.bincount(voxel_of, axis) for axis in means.T], 1)
    return sums / np.bincount(voxel_of)[:, None]

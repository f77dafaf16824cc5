"""A smooth deformation of many Gaussians, interpolated from the motion of a few control nodes.

Per-Gaussian values are tensors on the Gaussians' device. The nodes are few, so per-node values are
arrays on the host.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from . import hyperparameters as hp
from .neighbours import Voxels, nearest


class DeformationField:
    def __init__(self, means: Tensor, spacing: float) -> None:
        """Puts a node at the centroid of the `means` [N, 3] in each occupied voxel."""
        voxels = Voxels.of(means, spacing)
        nodes = torch.stack([voxels.sums(axis) for axis in means.T], 1) / voxels.sums()[:, None]
        self.nodes, self._spacing = nodes.cpu().numpy(), spacing
        distances, indices = nearest(nodes, means, min(hp.NODES_PER_GAUSSIAN, len(nodes)))
        weights = _HostWeights if means.is_cpu else _DeviceWeights
        self._weights = weights(distances / spacing, indices, len(nodes))

    def interpolate(self, at_nodes: np.ndarray) -> Tensor:
        """Interpolates values [nodes, D] to the Gaussians, [N, D]."""
        return self._weights.interpolate(at_nodes)

    def gather(self, at_means: Tensor) -> np.ndarray:
        """Sums values [N, D] into the nodes. It is the adjoint of `interpolate`."""
        return self._weights.gather(at_means)

    def smoothed(self, at_means: Tensor, confidence: Tensor) -> Tensor:
        """Returns the average of each Gaussian's neighbourhood, weighted by `confidence` [N, 1]."""
        return self.interpolate(
            self.gather(at_means * confidence) / self.gather(confidence).clip(1e-20)
        )

    def rotations(self, means: Tensor, shifts: Tensor, confidence: Tensor) -> Tensor:
        """Returns the small rotation [N, 3], as axis times angle, that best explains the `shifts`
        of each Gaussian's neighbourhood."""
        middle = means.cpu().numpy().mean(0, dtype=np.float64)
        means = means - torch.from_numpy(middle).to(means.device)
        squares = (means[:, :, None] * means[:, None]).flatten(1)
        twists = means.roll(-1, 1) * shifts.roll(1, 1) - means.roll(1, 1) * shifts.roll(-1, 1)
        sums = self.gather(torch.cat([means, shifts, twists, squares], 1) * confidence)
        centre, drift, twist, square = np.split(
            sums / self.gather(confidence).clip(1e-20), [3, 6, 9], 1
        )
        covariance = square.reshape(-1, 3, 3) - centre[:, :, None] * centre[:, None]
        # A node with few Gaussians, or all in a line, says little about its rotation.
        size = np.trace(covariance, axis1=1, axis2=2) + (hp.STIFFNESS * self._spacing) ** 2
        inertia = size[:, None, None] * np.eye(3) - covariance
        return self.interpolate(
            np.linalg.solve(inertia, (twist - np.cross(centre, drift))[..., None])[..., 0]
        )


class _HostWeights:
    """Each Gaussian's weights for its nearest nodes, as a sparse matrix. The `distances` to the
    nodes `indices` are [N, nearest], in units of the spacing."""

    def __init__(self, distances: Tensor, indices: Tensor, nodes: int) -> None:
        weights = np.exp(-2 * np.square(distances.numpy()))
        weights /= weights.sum(1, keepdims=True)
        parts = weights.astype(np.float32).ravel(), indices.numpy().ravel()
        starts = np.arange(len(indices) + 1) * indices.shape[1]
        self._matrix = sparse.csr_array((*parts, starts), (len(indices), nodes))
        self._transposed = self._matrix.T

    def interpolate(self, at_nodes: np.ndarray) -> Tensor:
        return torch.from_numpy(self._matrix @ at_nodes)

    def gather(self, at_means: Tensor) -> np.ndarray:
        return self._transposed @ at_means.numpy()


class _DeviceWeights:
    """The same weights on a GPU, where they are applied by indexing."""

    def __init__(self, distances: Tensor, indices: Tensor, nodes: int) -> None:
        self._weights = (-2 * distances.square()).softmax(1)[..., None]
        self._indices, self._nodes = indices, nodes

    def interpolate(self, at_nodes: np.ndarray) -> Tensor:
        moved = torch.from_numpy(at_nodes).to(self._indices.device)
        return (moved[self._indices] * self._weights).sum(1)

    def gather(self, at_means: Tensor) -> np.ndarray:
        terms = (at_means[:, None] * self._weights).flatten(0, 1)
        sums = terms.new_zeros(self._nodes, terms.shape[1])
        return sums.index_add_(0, self._indices.flatten(), terms).cpu().numpy()

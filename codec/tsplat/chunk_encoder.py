"""Encoding one chunk: the principal components of its view-dependent colour, its textures and its
geometry."""

import numpy as np
import scipy.linalg
import torch

from ...raster.cpu.machine import default_machine
from ...raster.packed import GROUP, GROUP_BLOCKS
from ...raster.reference import sh_basis
from ...splat.gaussians import SH_DC, Gaussians
from ..cpu import _native
from .container import Chunk, StoredChunk, least_size
from .importance import Importance, alike_in_blocks
from .planes import BASIS_UNIT, Textures, deflated, finished
from .quantisation import attributes_of

_SAMPLES = 128  # Gaussians whose views stand for the chunk's
# Grey, red against blue, and green against both: orthonormal, as rgb_of in packed.h undoes them.
COLOR_AXES = ([[1, 1, 1], [1, 0, -1], [-1, 2, -1]] / np.sqrt([[3], [2], [6]])).astype("f4")


def _principal_components(
    means: np.ndarray, sh: np.ndarray, weights: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the components of `sh` [N, K, 3] that matter most. `weights` [N, V + 1] are each
    Gaussian's importance from each of `positions`, and from all other directions.

    Returns the basis [K, K] int8, the strongest first, and the amount [N, 3, K] of each component
    in each colour axis, measured as the error of dropping it.
    """
    count, higher, _ = sh.shape
    if not higher:
        return np.zeros((0, 0), np.int8), np.zeros((count, 3, 0), np.float32)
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
    return basis, amounts.reshape(count, 3, higher)


def _metric(
    means: np.ndarray, shares: np.ndarray, positions: np.ndarray, higher: int
) -> np.ndarray:
    """Returns the harmonics' mean covariance over the directions that Gaussians are seen from."""
    offsets = means[:, None].astype(np.float64) - positions
    offsets /= np.linalg.norm(offsets, axis=-1, keepdims=True).clip(1e-300)
    degree = round((higher + 1) ** 0.5) - 1
    values = sh_basis(torch.from_numpy(offsets), degree)[..., 1:].numpy()
    weighted = values * shares[:, :-1, None]
    usual = weighted.sum(1)
    seen = (weighted.swapaxes(1, 2) @ values).sum(0) - usual.T @ usual
    return seen / len(means) + np.eye(higher) * max(shares[:, -1].mean(), 1e-3) / (4 * np.pi)


class ChunkEncoder:
    """A chunk that is ordered once, and then encoded at each error level that is tried. It keeps no
    copy of its harmonics or weights, which together would outweigh the scene."""

    def __init__(
        self, scene: Gaussians, importance: Importance, members: np.ndarray, reorder: bool
    ) -> None:
        self.count = len(members)
        self._scene, self._importance = scene, importance
        members = np.pad(members, (0, -len(members) % GROUP), "edge")
        means, sh, weights = self._gathered(members)
        colors, higher = sh[:, 0] * SH_DC, sh[:, 1:]
        total = weights.sum(1)
        self._basis, amounts = _principal_components(means, higher, weights, importance.positions)
        groups = amounts.reshape(len(amounts) // GROUP, GROUP, *amounts.shape[1:])
        self.energies = np.square(groups).sum(1).swapaxes(1, 2)  # [G, K, 3]

        order = np.arange(len(members))
        whole = self.count // GROUP * GROUP  # the padding must stay at the end
        if reorder and whole and scene.sh_degree:
            variations = amounts[:whole, 0] / np.sqrt(total[:whole, None])
            order[:whole] = alike_in_blocks(colors[:whole], variations, means[:whole])
        self._members = members = members[order]
        shapes = scene.quats.numpy()[members], scene.log_scales.numpy()[members]
        opacities = 0.5 + 0.5 * np.tanh(scene.logit_opacities.numpy()[members] / 2)
        self._attributes = attributes_of(
            means[order],
            shapes,
            opacities,
            colors[order],
            total[order],
            importance.pixel_sizes[members],
        )
        self._color_shifts = np.zeros_like(means)

    def code_textures(self, formats: np.ndarray, level: float) -> None:
        """Encodes the textures in `formats` [G, K, layers], where zero means no texture."""
        groups, components, _ = np.nonzero(formats)
        plan = np.stack([components, formats[formats > 0]], 1).astype(np.uint8)
        counts = np.bincount(groups, minlength=len(formats)).astype(np.uint8)
        basis = self._basis * np.isin(np.arange(len(self._basis)), components)[:, None]
        blocks = np.empty((len(plan), GROUP_BLOCKS, 2), np.uint64)
        gain_codes = np.empty(len(plan), np.uint8)
        if len(basis):
            means, sh, weights = self._gathered(self._members)
            higher, weights = (np.ascontiguousarray(part) for part in (sh[:, 1:], weights))
            _native.encode_groups(
                default_machine(),
                (means, higher, weights / np.float32(level)),
                self._importance.positions,
                (basis / BASIS_UNIT).astype(np.float32),
                counts,
                plan,
                (blocks, gain_codes, self._color_shifts),
            )
        self._textures = Textures(basis, counts, plan, gain_codes, blocks)
        planes = self._textures.planes()
        self._texture_stream, self._texture_bytes = deflated(planes), sum(p.size for p in planes)

    def geometry_size(self, level: float) -> int:
        return len(deflated(self._attributes.quantised(level, self._color_shifts).planes()))

    def stored(self, level: float) -> StoredChunk:
        """Encodes the geometry at `level`, and joins it to the last encoded textures."""
        symbols = self._attributes.quantised(level, self._color_shifts)
        planes = symbols.planes()
        least = least_size(self.count, len(self._textures.plan))
        stream = finished(deflated(planes) + self._texture_stream, least)
        inflated = sum(plane.size for plane in planes) + self._texture_bytes
        return StoredChunk(Chunk(self.count, symbols, self._textures), stream, inflated)

    def _gathered(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the means, the harmonics along COLOR_AXES, and the weights [N, V + 1]."""
        sh = self._scene.sh.numpy()[members]
        sh = (sh.reshape(-1, GROUP, 3) @ COLOR_AXES.T).reshape(sh.shape)
        importance = self._importance
        weights = np.vstack([importance.by_view[:, members], importance.around[members]]).T
        weights[self.count :] *= 1e-6  # the padding is never drawn
        return self._scene.means.numpy()[members], sh, weights

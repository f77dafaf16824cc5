"""One chunk on its way into a file: ordered once, then coded at whatever level is tried."""

import numpy as np

from ...raster.cpu.machine import default_machine
from ...raster.packed import GROUP, GROUP_BLOCKS
from ...splat.gaussians import SH_DC, Gaussians
from ..cpu import _native
from .components import components_of
from .container import Chunk, StoredChunk, least_size
from .importance import Importance
from .ordering import alike_in_blocks
from .planes import deflated, finished
from .quantising import attributes_of
from .texture_planes import BASIS_UNIT, Textures

# Grey, red against blue, and green against both: orthonormal, as rgb_of in packed.h undoes them.
COLOR_AXES = (np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]]) / np.sqrt([[3], [2], [6]])).astype(
    "f4"
)


class Draft:
    """It keeps no copy of its harmonics or its weights, which together outweigh the scene."""

    def __init__(
        self, scene: Gaussians, importance: Importance, members: np.ndarray, reorder: bool
    ) -> None:
        self.count = len(members)
        self._scene, self._importance = scene, importance
        members = np.pad(members, (0, -len(members) % GROUP), "edge")
        means, sh, weights = self._gathered(members)
        colors, higher = sh[:, 0] * SH_DC, sh[:, 1:]
        total = weights.sum(1)
        components = components_of(means, higher, weights, importance.positions)
        self._basis, self.energies = components.basis, components.energies()

        order = np.arange(len(members))
        whole = self.count // GROUP * GROUP  # the padding must stay at the end
        if reorder and whole and scene.sh_degree:
            variations = components.amounts[:whole, 0] / np.sqrt(total[:whole, None])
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
        """`formats` is [G, K, layers], with zero for no texture."""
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
        """With the textures as they were last coded."""
        symbols = self._attributes.quantised(level, self._color_shifts)
        planes = symbols.planes()
        least = least_size(self.count, len(self._textures.plan))
        stream = finished(deflated(planes) + self._texture_stream, least)
        inflated = sum(plane.size for plane in planes) + self._texture_bytes
        return StoredChunk(Chunk(self.count, symbols, self._textures), stream, inflated)

    def _gathered(self, members: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The means, the harmonics along COLOR_AXES, and the weights [N, V + 1]."""
        sh = self._scene.sh.numpy()[members]
        sh = (sh.reshape(-1, GROUP, 3) @ COLOR_AXES.T).reshape(sh.shape)
        importance = self._importance
        weights = np.vstack([importance.by_view[:, members], importance.around[members]]).T
        weights[self.count :] *= 1e-6  # the padding is never drawn
        return self._scene.means.numpy()[members], sh, weights

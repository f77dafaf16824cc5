"""Gaussians as a .tsplat holds them, ready to draw. Keep in step with math/packed.h."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .records import Splats

TEXELS = 16  # Gaussians in a block
GROUP_BLOCKS = 16
GROUP = TEXELS * GROUP_BLOCKS

# A Gaussian's symbols. Each is a value divided by its chunk's step.
ROTATION = slice(0, 3)  # x, y and z of a quaternion whose w is 1
LOG_SCALE = slice(3, 6)
ROOT_OPACITY = 6
COLOR = slice(7, 10)
SYMBOLS = 10


@dataclass(frozen=True)
class PackedSplats:
    """Shapes count B blocks in G groups, T textures, C chunks, and K harmonics above the first."""

    means: Tensor  # [B, 3, TEXELS] float32
    symbols: Tensor  # [B, SYMBOLS, TEXELS] int16
    groups: Tensor  # [G, 4] int32: chunk, first texture, end texture, first strip of words
    textures: Tensor  # [T, 2] uint8: the component, and the words in a block
    gains: Tensor  # [T] float32
    words: Tensor  # [strips, GROUP_BLOCKS] int64: the textures' blocks, one after another
    steps: Tensor  # [C, SYMBOLS] float32
    bases: Tensor  # [C, K, K] float32
    count: int
    sh_degree: int  # to draw with

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(field for field in vars(self).values() if isinstance(field, Tensor))

    def to(self, device: torch.device | None) -> "PackedSplats":
        moved = {k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **moved)

    def only(self, chosen: Tensor) -> "PackedSplats":
        """Returns a copy in which the Gaussians are transparent where `chosen` [N] is false."""
        padding = len(self.symbols) * TEXELS - self.count
        symbols = self.symbols.clone()
        symbols[:, ROOT_OPACITY] *= torch.nn.functional.pad(chosen, (0, padding)).view(-1, TEXELS)
        return replace(self, symbols=symbols)

    def positions(self) -> Tensor:
        """Returns the means, [N, 3]."""
        return self._rows(self.means)

    def values(self, fields: slice) -> Tensor:
        """Returns those fields, dequantised, as [N, fields]."""
        steps = self.steps[self.groups[:, 0].long(), fields].repeat_interleave(GROUP_BLOCKS, 0)
        return self._rows(self.symbols[:, fields] * steps[..., None])

    def quats(self) -> Tensor:
        turns = torch.nn.functional.pad(self.values(ROTATION), (1, 0), value=1.0)
        return torch.nn.functional.normalize(turns)

    def opacities(self) -> Tensor:
        return self.values(slice(ROOT_OPACITY, ROOT_OPACITY + 1))[:, 0].clamp(0, 1).square()

    def without_color(self) -> Splats:
        scales, colors = self.values(LOG_SCALE).exp(), self.means.new_empty(1, self.count, 0)
        return Splats(self.positions(), self.quats(), scales, self.opacities(), colors)

    def _rows(self, blocks: Tensor) -> Tensor:
        return blocks.mT.flatten(0, 1)[: self.count].contiguous()

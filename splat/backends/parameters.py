"""The Gaussians in training, with their optimizer state. Keep in step with math/parameters.h."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ...raster.cpu.machine import default_machine
from ...raster.rows import BLOCK, round_up
from ..gaussians import Gaussians
from ..scene import PIECE
from .cpu import _native

# Fields of the values.
MEAN = slice(0, 3)
QUAT = slice(3, 7)
LOG_SCALE = slice(7, 10)
LOGIT = slice(10, 11)
COLOR = slice(11, 14)
HIGHER_SH = slice(14, None)
GEOMETRY = slice(0, 11)
ADAM_FIELDS = 14

# Fields of the state. All start at zero.
FIRST_MOMENT = slice(0, 14)
SECOND_MOMENT = slice(14, 28)
BIASES = slice(28, 30)
STATISTICS = slice(30, 32)  # over views: the sum of absgrad's length, and the visible count
STATE_FIELDS = 32


def value_fields(sh_degree: int) -> int:
    return GEOMETRY.stop + 3 * (sh_degree + 1) ** 2


def to_blocks(rows: Tensor) -> Tensor:
    """Turns [N, fields] into [blocks, fields, BLOCK]. The zeros that pad it are never visible."""
    padded = torch.nn.functional.pad(rows, (0, 0, 0, round_up(len(rows)) - len(rows)))
    return padded.unflatten(0, (len(padded) // BLOCK, BLOCK)).mT.contiguous()


@dataclass(frozen=True)
class Columns:
    """Some fields of N Gaussians, stored so that a vector of Gaussians is one load per field."""

    blocks: Tensor  # [blocks, fields, BLOCK] float32
    count: int

    def __getitem__(self, fields: slice) -> Tensor:
        """Returns a copy, [N, fields]."""
        rows = self.blocks[:, fields].mT.clone(memory_format=torch.contiguous_format)
        return rows.flatten(0, 1)[: self.count]

    def __setitem__(self, fields: slice, rows: Tensor) -> None:
        self.blocks[:, fields] = to_blocks(rows)

    def clear(self, chosen: Tensor) -> None:
        """Zeroes the Gaussians where `chosen` [N] is true."""
        self.blocks.masked_fill_(to_blocks(chosen[:, None]), 0)

    def select(self, indices: Tensor) -> "Columns":
        if not self.blocks.is_cpu:
            rows = self.blocks[indices // BLOCK, :, indices % BLOCK]
            return Columns(to_blocks(rows), len(indices))
        blocks = self.blocks.new_empty(round_up(len(indices)) // BLOCK, *self.blocks.shape[1:])
        _native.gather(default_machine(), self.blocks.numpy(), indices.numpy(), blocks.numpy())
        return Columns(blocks, len(indices))


@dataclass(frozen=True)
class Parameters:
    values: Columns
    state: Columns

    @staticmethod
    def of(scene: Gaussians, sh_degree: int) -> "Parameters":
        """Harmonics are cut, or padded with zeros, to `sh_degree`."""
        sh = scene.sh.flatten(1)
        sh = torch.nn.functional.pad(sh, (0, 3 * (sh_degree + 1) ** 2 - sh.shape[1]))
        parts = [scene.means, scene.quats, scene.log_scales, scene.logit_opacities[:, None], sh]
        values = to_blocks(torch.cat(parts, 1).detach().float())
        state = values.new_zeros(len(values), STATE_FIELDS, BLOCK)
        return Parameters(Columns(values, len(scene)), Columns(state, len(scene)))

    @staticmethod
    def from_rows(rows: Tensor) -> "Parameters":
        """`rows` is [N, fields]: the values, then the state."""
        parts = rows.tensor_split([rows.shape[1] - STATE_FIELDS], 1)
        return Parameters(*(Columns(to_blocks(part), len(rows)) for part in parts))

    @staticmethod
    def empty(sh_degree: int) -> "Parameters":
        fields = value_fields(sh_degree) + STATE_FIELDS
        return Parameters.from_rows(torch.empty(0, fields, dtype=torch.float32, device="cpu"))

    @staticmethod
    def joined(parts: Sequence["Parameters"]) -> "Parameters":
        """Returns them one after another, in new memory."""
        halves = [part.values.blocks for part in parts], [part.state.blocks for part in parts]
        blocks = [torch.cat(half) for half in halves]
        whole = Parameters(*(Columns(half, sum(map(len, parts))) for half in blocks))
        if not any(len(part) % BLOCK for part in parts[:-1]):
            return whole
        real = torch.cat(
            [torch.arange(round_up(len(part)), device="cpu") < len(part) for part in parts]
        )
        return whole.select(real.nonzero()[:, 0].to(blocks[0].device))

    def __len__(self) -> int:
        return self.values.count

    @property
    def sh_degree(self) -> int:
        return math.isqrt((self.values.blocks.shape[1] - GEOMETRY.stop) // 3) - 1

    def rows(self) -> Tensor:
        return torch.cat([self.values[:], self.state[:]], 1)

    def pieces(self) -> Iterator["Parameters"]:
        """Yields consecutive parts, which share this memory."""
        for first in range(0, len(self), PIECE):
            blocks = slice(first // BLOCK, (first + PIECE) // BLOCK)
            count = min(PIECE, len(self) - first)
            yield Parameters(*(Columns(c.blocks[blocks], count) for c in (self.values, self.state)))

    def select(self, indices: Tensor) -> "Parameters":
        return Parameters(self.values.select(indices), self.state.select(indices))

    def copy(self) -> "Parameters":
        return self._mapped(Tensor.clone)

    def to(self, device: torch.device) -> "Parameters":
        return self._mapped(lambda blocks: blocks.to(device))

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Parameters":
        return Parameters(*(Columns(change(c.blocks), c.count) for c in (self.values, self.state)))

    def gaussians(self) -> Gaussians:
        values = self.values
        return Gaussians(
            means=values[MEAN],
            quats=torch.nn.functional.normalize(values[QUAT]),
            log_scales=values[LOG_SCALE],
            logit_opacities=values[LOGIT][:, 0],
            sh=values[COLOR.start :].unflatten(1, (-1, 3)),
        )

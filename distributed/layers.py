"""Pictures as lists of tiles, so that a layer can leave out the tiles that it does not need."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..raster.rows import FOLD_TILE


@dataclass(frozen=True)
class Layer:
    """What some part of space contributes to a view."""

    tiles: Tensor  # [n, FOLD_TILE ** 2, D + 1]: a premultiplied colour, then the transmittance
    places: Tensor  # [n] int64: the tiles' indices in the picture

    @staticmethod
    def of(tiles: Tensor, chosen: Tensor) -> "Layer":
        places = chosen.nonzero()[:, 0]
        return Layer(tiles[places], places)

    def packed(self) -> Tensor:
        """Returns a row for each tile, ending in its place, which a float32 holds exactly."""
        return torch.cat([self.tiles.flatten(1), self.places[:, None].float()], 1)

    @staticmethod
    def unpacked(rows: Tensor) -> "Layer":
        tiles = rows[:, :-1].contiguous().unflatten(1, (FOLD_TILE**2, -1))
        return Layer(tiles, rows[:, -1].long())

    def fold_gradient(self, shade: Tensor, v_color: Tensor) -> None:
        """Takes one step of the backward pass, from behind this layer to in front of it.

        `shade` [tiles, pixels] is the colour behind the layer, dotted with the picture's gradient
        `v_color`. It is updated in place to include the layer.
        """
        own = (self.tiles[..., :-1] * v_color[self.places]).sum(-1)
        shade[self.places] = own.addcmul_(self.tiles[..., -1], shade[self.places])


def covered(tiles: Tensor) -> Tensor:
    """Returns whether each tile has anything in it."""
    return tiles[..., -1].amin(1) < 1


class Tiling:
    def __init__(self, width: int, height: int, device: torch.device) -> None:
        self._width, self._height, self._device = width, height, device
        self._rows, self._columns = -(-height // FOLD_TILE), -(-width // FOLD_TILE)

    def __len__(self) -> int:
        return self._rows * self._columns

    def clear(self, channels: int) -> Tensor:
        """Returns the tiles of an empty layer."""
        tiles = torch.zeros(
            len(self), FOLD_TILE**2, channels + 1, dtype=torch.float32, device=self._device
        )
        tiles[..., -1] = 1
        return tiles

    def split(self, picture: Tensor, outside: float = 0.0) -> Tensor:
        """Cuts a picture [H, W, C] into tiles, which hold `outside` beyond its edges."""
        margins = 0, 0, 0, -self._width % FOLD_TILE, 0, -self._height % FOLD_TILE
        padded = torch.nn.functional.pad(picture, margins, value=outside)
        squares = padded.reshape(self._rows, FOLD_TILE, self._columns, FOLD_TILE, -1)
        return squares.transpose(1, 2).reshape(len(self), FOLD_TILE**2, -1)

    def joined(self, tiles: Tensor) -> Tensor:
        squares = tiles.view(self._rows, self._columns, FOLD_TILE, FOLD_TILE, -1).transpose(1, 2)
        padded = squares.reshape(self._rows * FOLD_TILE, self._columns * FOLD_TILE, -1)
        return padded[: self._height, : self._width]

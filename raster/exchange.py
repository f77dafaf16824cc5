"""One rank's halo and layer, packed for the other ranks and unpacked from them.

These are the calls to the kernels of math/halo.h and math/layers.h, which both back ends share.
Nothing here communicates, or waits for a card. Ranks are numbered front to back.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import exchange_structs as structs
from . import rows as layout
from .native import Kernels

# Keep in step with math/tiles.h.
TILE_WIDTH, TILE_HEIGHT = 32, 4
_GROUP = 32

# The rows of a table of sizes, [3, ranks]: tiles in each strip, tiles in its margin, and records.
SCORED, MARGIN, HALO = range(3)

# Returns float32 working memory of a name and a shape.
Empty = Callable[..., Tensor]
_Picture = Sequence[Tensor | None]  # its channels, and any transmittance


class Strip(NamedTuple):
    """A rank's rows of a picture. It draws from `first` to `end`, and scores from `top` to
    `bottom`. The rest is a margin for the loss's filters."""

    first: int
    top: int
    bottom: int
    end: int

    @staticmethod
    def whole(height: int) -> "Strip":
        return Strip(0, 0, height, height)

    @property
    def height(self) -> int:
        return self.end - self.first

    @property
    def scored(self) -> tuple[int, int]:
        """`top` and `bottom`, counted from `first`."""
        return self.top - self.first, self.bottom - self.first


def tile_count(width: int, height: int) -> int:
    return -(-width // TILE_WIDTH) * -(-height // TILE_HEIGHT)


class Counts:
    """What the kernels count in one view, on the device."""

    def __init__(self, ranks: int, device: torch.device) -> None:
        self.words = torch.zeros(3 * ranks + 3, dtype=torch.int32, device=device)
        self.sizes = self.words[:-3].view(3, ranks)
        self.halo = self.sizes[HALO]
        self.halted, self.in_view, self.hidden = self.words[-3:].split_with_sizes([1] * 3)


class Messages(NamedTuple):
    """A message for each rank, or from each, in one buffer."""

    parts: Sequence[Tensor]
    struct: structs.Messages


@dataclass(frozen=True)
class Pool:
    """A rank's `own` projected Gaussians, and then room for its halo."""

    rows: Tensor
    boxes: Tensor
    own: int
    channels: int

    @property
    def floats(self) -> int:
        """Of a row: those that are in use."""
        return layout.HEAD + self.channels

    @cached_property
    def struct(self) -> structs.Pool:
        padded, stride = self.rows.shape
        return structs.Pool(
            rows=self.rows,
            boxes=self.boxes,
            padded=padded,
            stride=stride,
            box_fields=len(self.boxes),
            floats=self.floats,
        )


class HaloPacker:
    def __init__(self, kernels: Kernels, empty: Empty, counts: Counts, rank: int) -> None:
        self._kernels, self._empty, self._counts, self._rank = kernels, empty, counts, rank

    def route(
        self,
        pool: Pool,
        rays: np.ndarray,
        cells: np.ndarray,
        size: tuple[int, int],
        hidden: Tensor | None,
        room: int,
    ) -> None:
        """Lists up to `room` Gaussians for each of `cells` [ranks, 2, 3], which are relative to
        the camera, and counts them all. Call it again, with more room, only after `forget`."""
        self.routes = self._empty("routes", len(cells), room).view(torch.int32)
        job = structs.RouteJob(
            pool=pool.struct,
            cells=self._kernels.upload(cells.astype(np.float32)),
            hidden=hidden,
            routes=self.routes,
            counts=self._counts.halo,
            in_view=self._counts.in_view,
            rays=rays.ravel(),
            own=pool.own,
            ranks=len(cells),
            rank=self._rank,
            room=room,
            width=size[0],
            height=size[1],
        )
        self._kernels.run("route_halo", -(-pool.own // _GROUP), job)

    def forget(self) -> None:
        self._counts.words.zero_()

    def pack(self, pool: Pool, sizes: np.ndarray) -> tuple[Tensor, Tensor]:
        """Returns the records for all ranks, `sizes` [ranks] for each, and their Gaussians."""
        count = int(sizes.sum())
        records = self._empty("halo out", count, pool.floats + 2)
        origins = self._empty("origins", count).view(torch.int32)
        job = structs.PackHaloJob(
            pool=pool.struct,
            routes=self.routes,
            counts=self._counts.halo,
            firsts=self._kernels.upload(_offsets(sizes.tolist())),
            records=records,
            origins=origins,
            own=pool.own,
            room=self.routes.shape[1],
            count=count,
        )
        self._kernels.run("pack_halo", -(-count // _GROUP), job)
        return records, origins

    def unpack(self, pool: Pool, records: Tensor) -> None:
        assert pool.own + len(records) <= len(pool.rows)
        job = structs.UnpackHaloJob(
            pool=pool.struct, records=records, own=pool.own, count=len(records)
        )
        self._kernels.run("unpack_halo", -(-len(records) // _GROUP), job)


class LayerPacker:
    """Pictures are pairs of channels [C, H, W] and a transmittance [H, W, 1], both contiguous."""

    def __init__(
        self,
        kernels: Kernels,
        empty: Empty,
        counts: Counts,
        rank: int,
        strips: Sequence[Strip],
        shape: tuple[int, int, int],
        half: bool,
    ) -> None:
        """`shape` is the whole picture's channels, height and width."""
        self._kernels, self._empty, self._counts, self._half = kernels, empty, counts, half
        self._channels, _, width = shape
        tiles = -(-np.array(strips) // TILE_HEIGHT) * tile_count(width, 1)
        self._drawn, self._scored = tiles[:, 3] - tiles[:, 0], tiles[:, 2] - tiles[:, 1]
        self._rank, self._strips = rank, kernels.upload(tiles.astype(np.int32))
        self._strip = structs.Strip(**dict(zip(Strip._fields, tiles[rank].tolist(), strict=True)))
        self._places = empty("places", len(strips), int(self._drawn.max())).view(torch.int32)

    def possible(self, sizes: np.ndarray, outgoing: bool) -> np.ndarray:
        """Returns `sizes` [3, ranks], with no more tiles than the strips have."""
        most = np.stack([self._scored, self._drawn - self._scored])
        return np.vstack(
            [sizes[:HALO].clip(0, most if outgoing else most[:, [self._rank]]), sizes[HALO]]
        )

    def layers(self, sizes: np.ndarray, outgoing: Messages | None = None) -> Messages:
        """Returns room for layers with these `sizes` [3, ranks]: for those that leave, or given
        the `outgoing` ones, for those that arrive. A rank's own is the same in both."""
        tables = self._drawn[self._rank] if outgoing else self._drawn
        return self._messages("layers", tables, sizes[SCORED] + sizes[MARGIN], outgoing)

    def gradients(self, sizes: np.ndarray, outgoing: Messages | None = None) -> Messages:
        """Like `layers`, for the answers to layers with these `sizes`."""
        states = self._scored if outgoing else self._scored[self._rank]
        return self._messages("gradients", -(-states // 4), sizes[SCORED], outgoing)

    def choose(self, layer: _Picture, hidden: Tensor | None, even_empty: bool) -> None:
        self._chosen = self._layer(layer)
        job = structs.ChooseTilesJob(
            layer=self._chosen,
            hidden=hidden,
            counts=self._counts.sizes,
            hidden_count=self._counts.hidden,
            even_empty=even_empty,
        )
        self._kernels.run("choose_tiles", self._places.numel(), job)

    def pack(self, sizes: np.ndarray) -> Messages:
        """Voids the step if more was counted than `sizes` [3, ranks], or if the blend halted."""
        messages, rooms = self.layers(sizes), np.array([*sizes.flat, 0], np.int32)
        job = structs.PackLayerJob(
            layer=self._chosen,
            messages=messages.struct,
            counts=self._counts.words,
            rooms=self._kernels.upload(rooms),
            sizes=len(rooms),
        )
        self._kernels.run("pack_layer", self._places.numel(), job)
        return messages

    def compose(self, layers: Messages, background: Tensor, picture: _Picture) -> None:
        """Fills this rank's strip."""
        self._arrived = structs.StripLayers(
            messages=layers.struct,
            background=background,
            strip=self._strip,
            ranks=len(layers.parts),
            channels=self._channels,
        )
        job = structs.ComposeStripJob(layers=self._arrived, picture=_planes(picture))
        self._kernels.run("compose_strip", int(self._drawn[self._rank]), job)

    def differentiate(
        self, gradient: _Picture, answers: Messages, scale: float, abandoned: bool
    ) -> None:
        """Takes the gradient of this rank's strip, times `scale`, to those of its layers."""
        job = structs.DifferentiateStripJob(
            layers=self._arrived,
            gradient=_planes(gradient),
            answers=answers.struct,
            scale=scale,
            abandoned=abandoned,
        )
        self._kernels.run("differentiate_strip", int(self._scored[self._rank]), job)

    def unpack(
        self, answers: Messages, gradient: _Picture, scale: float, hidden: Tensor | None
    ) -> None:
        """Fills the gradient of this rank's layer, and marks the tiles that nearer ranks hid."""
        job = structs.UnpackGradientJob(
            layer=self._layer(gradient), answers=answers.struct, hidden=hidden, scale=scale
        )
        self._kernels.run("unpack_gradient", self._places.numel(), job)

    def _layer(self, planes: _Picture) -> structs.Layer:
        ranks, most = self._places.shape
        return structs.Layer(
            planes=_planes(planes), strips=self._strips, places=self._places, ranks=ranks, most=most
        )

    def _messages(
        self, name: str, header_words: np.ndarray, tiles: np.ndarray, outgoing: Messages | None
    ) -> Messages:
        tile_words = (self._channels + 1) * TILE_WIDTH * TILE_HEIGHT // (2 if self._half else 1)
        lengths, rank = (header_words + tiles * tile_words).tolist(), self._rank
        lengths[rank] *= not outgoing
        words = self._empty(f"{name} {'in' if outgoing else 'out'}", sum(lengths)).view(torch.int32)
        parts = list(words.split_with_sizes(lengths))
        parts[rank] = outgoing.parts[rank] if outgoing else parts[rank]
        offsets = self._kernels.upload(_offsets(lengths))
        struct = structs.Messages(
            words=words, offsets=offsets, own=parts[rank], rank=rank, half=self._half
        )
        return Messages(parts, struct)


def _offsets(lengths: list[int]) -> np.ndarray:
    offsets = [0, *accumulate(lengths)]
    if offsets[-1] >= 2**31:
        raise MemoryError("one rank's messages for a view exceed 8 GB; draw it smaller")
    return np.array(offsets, np.int32)


def _planes(picture: _Picture) -> structs.Planes:
    channels, transmittance = picture
    assert channels is not None and channels.is_contiguous()
    count, height, width = channels.shape
    return structs.Planes(
        channels=channels, transmittance=transmittance, count=count, width=width, height=height
    )

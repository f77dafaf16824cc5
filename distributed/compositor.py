"""One view, drawn by several ranks together, and its backward pass.

There are four exchanges, and the view pauses at each:
1. Projected Gaussians that cross into other cells go there, as the halo.
2. Each rank blends its cell into a layer, whose tiles go to the owners of the picture's strips.
3. An owner composes and scores its strip, and answers with the gradient of each layer.
4. The halo's sums return to the ranks that hold those Gaussians.
A view that needs only one rank has none of them, and is blended as on a single device.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..raster import rows as layout
from ..raster.cpu.kernels import CpuKernels
from ..raster.cuda.frame import rounded_up
from ..raster.exchange import HALO, Counts, Empty, HaloPacker, LayerPacker, Pool, Strip, tile_count
from ..raster.native import Kernels
from ..splat.backends.backend import Buffers, Projected, Sums
from ..splat.backends.step import Planes
from .blending import Blend, Needs, make_blender
from .comm import Communicator, Transfer
from .frustum import Frustum
from .partition import Partition

GROWTH = 1.25  # of the room for a halo, over the largest so far, so that it seldom grows
# A mean's gradient is too small for a half float, so it travels as a sum's, times this. That leaves
# room both for pixels that little light reaches, and for SSIM's steepest slopes.
GRADIENT_GAIN = 64


class Workspace:
    """The memory of one view at a time on one rank. It is kept from view to view."""

    def __init__(
        self, comm: Communicator, kernels: Kernels, other: "Workspace | None" = None
    ) -> None:
        """It learns with the `other` how much room views need, and shares its `scratch`, which is
        for memory that no view keeps over a pause."""
        self.comm, self.kernels = comm, kernels
        self.empty = Buffers(lambda *shape: _new_floats(shape, kernels.device)).empty
        self.needs, self.scratch = (other.needs, other.scratch) if other else (Needs(), self.empty)
        self.blender = make_blender(kernels, self.empty, self.needs)


@dataclass(frozen=True)
class Division:
    """How a view is divided. All of its ranks have the same."""

    partition: Partition
    frustum: Frustum
    strips: Mapping[int, Strip]  # by rank, for those that take part
    channels: int
    half: bool = False  # whether layers and their gradients travel as half floats
    even_empty: bool = False  # whether empty tiles travel too


class Sizes(NamedTuple):
    """What a rank sends to each of a view's ranks, and receives from each, front to back. Both are
    [3, ranks], as in raster/exchange.py."""

    sent: np.ndarray
    received: np.ndarray


class Tally(NamedTuple):
    """What a rank's kernels counted in a view."""

    sent: np.ndarray  # the sizes that it needed
    is_void: bool  # whether it lacked room, so that no rank has changed anything
    cost: int
    counters: dict[str, int]


class ShardedView:
    """One rank's part in a view, and the compositor with which it runs a training step.

    `counts` are those of the pages that will be projected, into `places`. With `sizes`, which
    must agree among the ranks, the host never waits for the card, and the view is void if they are
    too small. Without, each exchange is sized exactly. `hidden` has a byte for each tile: those
    that are set are left out, and the backward pass updates them.
    """

    def __init__(
        self,
        workspace: Workspace,
        division: Division,
        counts: Sequence[int],
        sizes: Sizes | None = None,
        hidden: Tensor | None = None,
        differentiable: bool = True,
    ) -> None:
        self._space, self._division, self._hidden = workspace, division, hidden
        self._comm, self._blender = workspace.comm, workspace.blender
        self._differentiable, self._is_exact = differentiable, sizes is None
        frustum, kernels = division.frustum, workspace.kernels
        order = division.partition.front_to_back(frustum.eye)
        self.ranks = [rank for rank in order if rank in division.strips]
        self._strip = division.strips[self._comm.rank]
        self._counts = Counts(len(self.ranks), kernels.device)
        self._sizes = sizes or Sizes(*np.zeros((2, 3, len(self.ranks)), np.int64))
        self._transfers: list[Transfer] = []
        if not self._is_alone:
            given = kernels, workspace.empty, self._counts, self.ranks.index(self._comm.rank)
            strips = [division.strips[rank] for rank in self.ranks]
            shape = division.channels, frustum.height, frustum.width
            self._halo = HaloPacker(*given)
            self._layers = LayerPacker(*given, strips, shape, division.half)
            if sizes:
                self._sizes = Sizes(*map(self._layers.possible, sizes, (True, False)))
        self._firsts = [0, *accumulate(map(layout.round_up, counts))]
        self._pool = self._new_pool(int(self._sizes.received[HALO].sum()))
        rows, boxes = self._pool.rows, self._pool.boxes
        self.places = [Projected(rows[a:b], boxes[:, a:b]) for a, b in pairwise(self._firsts)]

    def forward(
        self, pages: Iterable[Projected], background: Sequence[float] | Tensor, out: Planes
    ) -> Iterator[None]:
        """Fills `out` with the rows of this rank's strip."""
        run_to_end(pages)
        if not isinstance(background, Tensor):
            floats = [*background, *[0] * (self._division.channels - len(background))]
            background = self._space.kernels.upload(np.array(floats, np.float32))
        if self._is_alone:
            self._blend(None, background, out)
            return
        yield from self._exchange_halo()
        frustum, box = self._division.frustum, self._division.partition.boxes[self._comm.rank]
        layer = self._planes(self._space.empty, "layer")
        self._blend(layout.cell_floats(frustum.rays, frustum.eye, box), None, layer)
        yield from self._exchange_layers(layer, background, out)
        if not self._differentiable:
            self._finish_transfers()

    def backward(self, gradient: Planes, absgrad: bool) -> Iterator[tuple[int, Sums] | None]:
        """`gradient` is that of a mean over the rows that this rank draws."""
        share = self._strip.height / self._division.frustum.height
        yield from self.differentiate(gradient, absgrad, share)
        for index in reversed(range(len(self.places))):  # the last are still resident
            sums = self._blender.sums(self._firsts[index], len(self.places[index].rows))
            if sums is not None:
                yield index, sums

    def differentiate(
        self, gradient: Planes, absgrad: bool, scale: float = 1, abandoned: bool = False
    ) -> Iterator[None]:
        """Leaves the sums for this rank's Gaussians in the blender. If it has `abandoned` the view,
        and its strip is the whole picture, every rank's sums are zero."""
        if self._is_alone:
            self._blender.backward(gradient, absgrad)
            return
        layers, frustum, (sent, received) = self._layers, self._division.frustum, self._sizes
        gain = GRADIENT_GAIN * frustum.width * frustum.height if self._division.half else 1
        answers = layers.gradients(received)
        arriving = layers.gradients(sent, answers)
        layers.differentiate(gradient, answers, scale * gain, abandoned)
        yield from self._exchange("layers", answers.parts, arriving.parts)
        v_layer = self._planes(self._space.scratch, "layer's gradient")
        layers.unpack(arriving, v_layer, 1 / gain, self._hidden)
        self._blender.backward(v_layer, absgrad)

        owed, due = (
            self._space.empty(name, int(sizes[HALO].sum()), self._pool.floats)
            for name, sizes in (("sums out", received), ("sums in", sent))
        )
        self._blender.read_halo_sums(owed)
        yield from self._exchange(
            "footprints",
            owed.split_with_sizes(received[HALO].tolist()),
            due.split_with_sizes(sent[HALO].tolist()),
        )
        self._blender.add_sums(self._origins, due)
        self._finish_transfers()

    def abandon(self) -> Iterator[None]:
        """Releases the other ranks, when this one has the whole picture and cannot score it."""
        if not self._is_alone:
            yield from self.differentiate(
                self._planes(self._space.empty, "layer"), False, abandoned=True
            )

    def tally(self) -> Callable[[], Tally]:
        """Returns a function that waits for the card. It keeps none of the view's memory alive."""
        frustum = self._division.frustum
        tiles = 0 if self._is_alone else tile_count(frustum.width, frustum.height)
        room = None if self._is_exact else self._sizes.sent
        return partial(_read_tally, self._counts.words, room, tiles, self._cost)

    @property
    def _is_alone(self) -> bool:
        return len(self.ranks) == 1

    def _new_pool(self, halo: int) -> Pool:
        """Its length takes few values, since a card records its launches for each."""
        space, own, channels = self._space, self._firsts[-1], self._division.channels
        if halo > space.needs.halo:
            space.needs.halo = int(halo * GROWTH)
        padded = layout.round_up(rounded_up(own + space.needs.halo + 1))
        rows = space.empty("rows", padded, layout.row_floats(channels))
        boxes = space.empty("boxes", space.kernels.box_fields, padded)
        boxes[:, own:].zero_()
        return Pool(rows, boxes, own, channels)

    def _planes(self, empty: Empty, name: str) -> Planes:
        frustum, channels = self._division.frustum, self._division.channels
        return Planes.of(empty(name, channels + 1, frustum.height, frustum.width))

    def _blend(self, cell: np.ndarray | None, background: Tensor | None, out: Planes) -> None:
        blend = Blend(self._pool, cell, background, out, self._differentiable)
        self._cost = self._blender.forward(blend, self._counts.halted, self._is_exact)

    def _exchange_halo(self) -> Iterator[None]:
        self._route()
        sent, received = (sizes[HALO] for sizes in self._sizes)
        records, self._origins = self._halo.pack(self._pool, sent)

        def room() -> Tensor:
            return self._space.empty("halo in", int(received.sum()), records.shape[1])

        yield from self._exchange_sized(
            "footprints",
            records.split_with_sizes(sent.tolist()),
            slice(HALO, None),
            lambda: room().split_with_sizes(received.tolist()),
        )
        halo, pool = room(), self._pool
        if pool.own + len(halo) > len(pool.rows):
            rows, boxes = pool.rows[: pool.own].clone(), pool.boxes[:, : pool.own].clone()
            self._pool = pool = self._new_pool(len(halo))
            pool.rows[: pool.own], pool.boxes[:, : pool.own] = rows, boxes
        self._halo.unpack(pool, halo)

    def _route(self) -> None:
        space, frustum, sent = self._space, self._division.frustum, self._sizes.sent[HALO]
        cells = self._division.partition.boxes[self.ranks] - frustum.eye
        given = self._pool, frustum.rays, cells, (frustum.width, frustum.height), self._hidden
        while True:
            if sent.max() > space.needs.routes:
                space.needs.routes = int(sent.max() * GROWTH)
            self._halo.route(*given, space.needs.routes)
            if self._is_exact:
                sent[:] = self._counts.sizes[HALO].cpu().numpy()
            if sent.max() <= space.needs.routes:
                break
            self._halo.forget()
        if isinstance(space.kernels, CpuKernels):  # whose results never depend on its threads
            for routes, count in zip(self._halo.routes.numpy(), sent, strict=True):
                routes[:count].sort()

    def _exchange_layers(self, layer: Planes, background: Tensor, out: Planes) -> Iterator[None]:
        layers, (sent, received) = self._layers, self._sizes
        layers.choose(layer, self._hidden, self._division.even_empty)
        if self._is_exact:
            sent[:HALO] = self._counts.sizes[:HALO].cpu().numpy()
        outgoing, arrived = layers.pack(sent), []

        def make_room() -> Sequence[Tensor]:
            arrived.append(layers.layers(received, outgoing))
            return arrived[0].parts

        yield from self._exchange_sized("layers", outgoing.parts, slice(HALO), make_room)
        layers.compose(arrived[0], background, out)

    def _exchange_sized(
        self,
        purpose: str,
        outgoing: Sequence[Tensor],
        kinds: slice,
        make_room: Callable[[], Sequence[Tensor]],
    ) -> Iterator[None]:
        """Those `kinds` of the sizes received are known by the time that `make_room` is called."""
        if not self._is_exact:
            yield from self._exchange(purpose, outgoing, make_room())
            return

        def on_sizes(sizes: Mapping[int, Tensor]) -> dict[int, Tensor]:
            self._sizes.received.T[:, kinds] = [sizes[rank].tolist() for rank in self.ranks]
            return self._by_rank(make_room())

        sizes = self._by_rank(torch.from_numpy(self._sizes.sent[kinds].T.copy()).unbind())
        yield from self._pause_for(
            self._comm.start_announced(purpose, self._by_rank(outgoing), sizes, on_sizes)
        )

    def _exchange(
        self, purpose: str, outgoing: Sequence[Tensor], incoming: Sequence[Tensor]
    ) -> Iterator[None]:
        parts = self._by_rank(outgoing), self._by_rank(incoming)
        return self._pause_for(self._comm.start(purpose, *parts))

    def _pause_for(self, transfer: Transfer) -> Iterator[None]:
        self._transfers.append(transfer)
        yield
        transfer.wait()

    def _finish_transfers(self) -> None:
        """Waiting for a send any sooner would make each exchange a barrier."""
        while self._transfers:
            self._transfers.pop().finish()

    def _by_rank(self, parts: Sequence[Tensor]) -> dict[int, Tensor]:
        return dict(zip(self.ranks, parts, strict=True))


def run_to_end(stages: Iterable[object]) -> None:
    for _ in stages:
        pass


def _read_tally(
    words: Tensor, room: np.ndarray | None, tiles: int, cost: Callable[[], int]
) -> Tally:
    *counted, halted, in_view, hidden = words.tolist()
    sent = np.reshape(counted, (3, -1))
    scored, _, halo = sent.sum(1).tolist()
    counters = {
        "shared views": int(tiles > 0),
        "Gaussians in view": in_view,
        "halo footprints": halo,
        "tiles sent": scored,
        "tiles empty": tiles - scored - hidden,
        "tiles hidden": hidden,
    }
    is_void = bool(halted) or (room is not None and bool((sent > room).any()))
    return Tally(sent, is_void, cost(), counters)


def _new_floats(shape: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device=device)

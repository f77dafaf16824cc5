"""One view, drawn by several ranks together, and its backward pass.

Each rank projects its own Gaussians. In a halo exchange, those whose footprints cross into other
cells are sent there. Each rank blends its cells into one layer, the ranks exchange their layers,
and each composes the same picture. In the backward pass a rank needs only the transmittance in
front of its layer and the colour behind it, which it already has. So only the halo's gradients
travel, back to their owners.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..raster import rows as layout
from ..raster.native import BlendedView, Kernels
from ..splat.backends.backend import Projected
from ..splat.backends.step import Planes
from ..splat.gaussians import Vector
from .comm import Communicator, int_tensor
from .layers import Layer, Tiling, covered
from .partition import Partition
from .routing import Frustum

OPAQUE = 1 / 512  # a transmittance: what lies behind changes no 8-bit value by half a step


@dataclass
class ShardContext:
    """What all views of a scene share."""

    comm: Communicator
    kernels: Kernels
    partition: Partition
    paged: bool = False  # whether the device may hold only one cell's footprints at a time
    all_tiles: bool = False  # whether even empty tiles are sent
    counts: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class _DrawnCell:
    cell: int
    members: Tensor  # indices in the pool of records that the rank has received
    layer: Layer
    light: Tensor  # [the layer's tiles, pixels]: the transmittance of the rank's nearer cells
    blended: BlendedView | None


class ShardedView:
    """One rank's part in drawing a view. All of `ranks` call `add` any number of times, then
    `draw`, and then perhaps `differentiate` and `sums`."""

    def __init__(
        self, context: ShardContext, ranks: Sequence[int], frustum: Frustum, channels: int
    ) -> None:
        self._context, self.ranks = context, ranks
        self._frustum, self._channels = frustum, channels
        self._device = context.kernels.device
        self._store = torch.device("cpu") if context.paged else self._device
        self._tiling = Tiling(frustum.width, frustum.height, self._device)
        self._floats = layout.HEAD + channels
        # A record is a projected Gaussian's row, its reach, and the cell that it is for.
        self._records = [torch.empty(0, self._floats + 3, dtype=torch.float32, device=self._store)]
        self._origins: list[Tensor] = []  # for each call of `add`: the row of each of its records

    def add(self, rows: Tensor, boxes: Tensor) -> None:
        """Takes some of this rank's Gaussians, projected, and copies those that are visible."""
        visible = (boxes[0] > 0).nonzero()[:, 0]
        heads, reach = rows[visible, : self._floats], boxes[:2, visible].T
        chosen, cells = self._frustum.route(heads, reach, self._context.partition.boxes)
        records = torch.cat([heads[chosen], reach[chosen], cells[:, None].float()], 1)
        self._records.append(records.to(self._store))
        self._origins.append(visible[chosen].to(self._store))
        self._context.counts["Gaussians in view"] += len(visible)

    def draw(
        self, background: Tensor, differentiable: bool, skipped: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns the image and the transmittance. This rank leaves out its `skipped` tiles.

        Afterwards `hidden` marks the tiles in which nearer ranks let no light through to this one.
        """
        context, comm, partition = self._context, self._context.comm, self._context.partition
        self._exchange_halo()
        order = partition.front_to_back(self._frustum.eye)
        own_cells = [cell for cell in order if cell in partition.cells_of(comm.rank)]
        own = self._own_layer(own_cells, differentiable)
        sent = self._tiles_to_send(own, skipped)
        owners = dict.fromkeys(cell // partition.per_rank for cell in order)
        ranks = [rank for rank in owners if rank in self.ranks]
        layers = comm.all_gather("layers", Layer.of(own, sent).packed(), ranks)
        layers, place = [Layer.unpacked(rows) for rows in layers], ranks.index(comm.rank)
        picture = self._tiling.clear(self._channels)
        for index, layer in enumerate(layers):
            if index == place:
                self.hidden = picture[..., -1].amax(1) < OPAQUE
                self._light = picture[..., -1] * sent[:, None]
            context.kernels.fold(picture, layer.tiles, layer.places)
        self._behind, self._background = layers[place + 1 :], background
        color, transmittance = self._tiling.joined(picture).tensor_split([self._channels], -1)
        return torch.addcmul(color, transmittance, background), transmittance

    def differentiate(
        self, v_image: Tensor, v_transmittance: Tensor | None, absgrad: bool, moments: bool
    ) -> None:
        """Runs the backward blend, for gradients that are the same on every rank."""
        v_color = self._tiling.split(v_image)
        shade = v_color @ self._background
        if v_transmittance is not None:
            shade += self._tiling.split(v_transmittance)[..., 0]
        for layer in reversed(self._behind):
            layer.fold_gradient(shade, v_color)
        sums = self._pool.new_zeros(len(self._pool), self._floats)
        for drawn in reversed(self._cells):
            places = drawn.layer.places
            light = (drawn.light * self._light[places])[..., None]
            v_tiles = v_color.new_zeros(*shade.shape, self._channels + 1)
            v_tiles[places] = light * torch.cat([v_color[places], shade[places][..., None]], -1)
            v_own, v_light = self._tiling.joined(v_tiles).tensor_split([self._channels], -1)
            blended = drawn.blended or self._blend(drawn.cell, drawn.members, True)[0]
            v_rows = self._new_rows(len(drawn.members))
            blended.backward(v_own, v_light, absgrad, v_rows, moments)
            sums[drawn.members] = v_rows[: len(drawn.members), : self._floats].to(sums)
            drawn.layer.fold_gradient(shade, v_color)
        self._return_halo_gradients(sums)

    def sums(self, source: int, out: Tensor) -> Tensor:
        """Writes into `out` the gradients of the rows of the `source`th call of `add`."""
        sums = self._sums[source].to(self._device)
        out.zero_()[:, : self._floats].index_add_(0, self._origins[source].to(self._device), sums)
        return out

    def _exchange_halo(self) -> None:
        context, records = self._context, torch.cat(self._records)
        owners = records[:, -1].long() // context.partition.per_rank
        self._routes = {rank: (owners == rank).nonzero()[:, 0] for rank in self.ranks}
        outgoing = {rank: records[route] for rank, route in self._routes.items()}
        arrived = context.comm.all_to_all("footprints", outgoing)
        self._records, self._pool = [], torch.cat(list(arrived.values()))
        self._arrivals = [len(rows) for rows in arrived.values()]
        context.counts["halo footprints"] += len(records) - len(outgoing[context.comm.rank])

    def _return_halo_gradients(self, sums: Tensor) -> None:
        comm = self._context.comm
        owed = dict(zip(self.ranks, sums.split(self._arrivals), strict=True))
        back = {
            rank: sums.new_empty(len(route), self._floats) for rank, route in self._routes.items()
        }
        del back[comm.rank]
        own = owed.pop(comm.rank)
        comm.send_receive("footprints", owed, back)
        sizes = [len(origins) for origins in self._origins]
        gathered = sums.new_zeros(sum(sizes), self._floats)
        for rank, rows in {**back, comm.rank: own}.items():
            gathered[self._routes[rank]] = rows
        self._sums = gathered.split(sizes)

    def _own_layer(self, cells: list[int], differentiable: bool) -> Tensor:
        own, keep = self._tiling.clear(self._channels), differentiable and not self._context.paged
        self._cells: list[_DrawnCell] = []
        for cell in cells:
            if not len(members := (self._pool[:, -1] == cell).nonzero()[:, 0]):
                continue
            blended, image, transmittance = self._blend(cell, members, keep)
            tiles = torch.cat([self._tiling.split(image), self._tiling.split(transmittance, 1)], -1)
            layer = Layer.of(tiles, covered(tiles))
            if differentiable:
                light = own[layer.places, :, -1]
                self._cells.append(
                    _DrawnCell(cell, members, layer, light, blended if keep else None)
                )
            self._context.kernels.fold(own, layer.tiles, layer.places)
        return own

    def _tiles_to_send(self, own: Tensor, skipped: Tensor | None) -> Tensor:
        counts = self._context.counts
        filled = covered(own) | self._context.all_tiles
        sent = filled if skipped is None else filled & ~skipped
        filled_count, sent_count = int(filled.sum()), int(sent.sum())
        counts["tiles sent"] += sent_count
        counts["tiles empty"] += len(own) - filled_count
        counts["tiles hidden"] += filled_count - sent_count
        return sent

    def _blend(self, cell: int, members: Tensor, keep: bool) -> tuple[BlendedView, Tensor, Tensor]:
        context, frustum, count = self._context, self._frustum, len(members)
        records = self._pool[members].to(self._device)
        rows = self._new_rows(count).zero_()
        rows[:count, : self._floats] = records[:, : self._floats]
        boxes = rows.new_zeros(context.kernels.box_fields, len(rows))
        # A GPU's boxes hold the reach, the centre and the depth. The CPU's hold only the reach.
        columns = [self._floats, self._floats + 1, 0, 1, layout.DEPTH]
        boxes[:, :count] = records[:, columns[: len(boxes)]].T
        image, light = (
            rows.new_empty(frustum.height, frustum.width, c) for c in (self._channels, 1)
        )
        planes = layout.cell_floats(frustum.rays, frustum.eye, context.partition.boxes[cell])
        return context.kernels.blend(rows, boxes, None, (image, light), keep, planes), image, light

    def _new_rows(self, count: int) -> Tensor:
        shape = layout.round_up(count), layout.row_floats(self._channels)
        return torch.empty(shape, dtype=torch.float32, device=self._device)


class StepAbandonedError(Exception):
    """Rank 0 could not compute the loss, so no rank takes the step."""


class ShardedCompositor:
    """The compositor with which each rank runs `train_step`.

    If `gradient_from` is given, only rank 0 has the whole loss. It sends the picture's gradient
    through that communicator, to replace those of the view's other ranks.
    """

    def __init__(
        self, view: ShardedView, skipped: Tensor | None, gradient_from: Communicator | None
    ) -> None:
        self._view, self._skipped, self._comm = view, skipped, gradient_from
        self._shapes: list[torch.Size] = []  # of each page's rows
        self._others_wait = False

    def forward(self, pages: Iterable[Projected], background: Vector, out: Planes) -> None:
        assert out.transmittance is not None
        for rows, boxes in pages:
            self._view.add(rows, boxes)
            self._shapes.append(rows.shape)
        behind = out.channels.new_tensor((*background, *[0] * (len(out.channels) - 3)))
        image, transmittance = self._view.draw(behind, True, self._skipped)
        out.image.copy_(image)
        out.transmittance.copy_(transmittance)
        self._others_wait = True

    def backward(self, gradient: Planes, absgrad: bool) -> Iterator[tuple[int, Tensor]]:
        if self._comm:
            self._from_rank_0(goes_on := int_tensor([1]))
            self._others_wait = False
            if not goes_on:
                raise StepAbandonedError
            for part in gradient:
                assert part is not None
                self._from_rank_0(part)
        self._view.differentiate(gradient.image, gradient.transmittance, absgrad, moments=True)
        for index, shape in reversed(list(enumerate(self._shapes))):  # the last are still resident
            yield index, self._view.sums(index, gradient.channels.new_empty(shape))

    def abandon(self) -> None:
        """Releases the other ranks, if they are waiting for a gradient that rank 0 cannot give."""
        if self._others_wait:
            self._from_rank_0(int_tensor([0]))

    def _from_rank_0(self, tensor: Tensor) -> None:
        assert self._comm
        if self._comm.rank:
            self._comm.send_receive("gradients", {}, {0: tensor})
        else:
            self._comm.send_receive("gradients", dict.fromkeys(self._view.ranks[1:], tensor), {})

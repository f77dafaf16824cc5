"""A back end for `rasterization` that draws every rank's Gaussians as one scene."""

from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..raster.cpu.kernels import CpuKernels
from ..raster.cuda.loading import load_kernels
from ..raster.native import Arrays, Kernels, NativeProjection, Viewpoint
from ..raster.records import Options, Projection, Splats, Views
from .comm import Communicator
from .compositor import ShardContext, ShardedView
from .partition import SAMPLES_PER_CELL, Partition, thinned
from .routing import Frustum


class Shards:
    """A back end for `rasterization`, over the Gaussians of all ranks.

    Every rank makes the same calls in the same order, with the same cameras and the same loss. Each
    gets the whole picture, and the gradients of its own Gaussians. Any Gaussian may live on any
    rank, but the traffic is least just after `balance`.
    """

    def __init__(
        self, device: torch.device | str, *, group: "dist.ProcessGroup | None" = None
    ) -> None:
        """`device` is where this rank's Gaussians are. A GPU becomes torch's current one."""
        device = torch.device(device)
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)  # NCCL's point-to-point calls hang on any other
        kernels = load_kernels(device) if device.type == "cuda" else CpuKernels()
        self._comm = Communicator(_transport_device(kernels.device, group), group)
        self._kernels: Kernels = kernels
        self._context: ShardContext | None = None

    @property
    def rank(self) -> int:
        return self._comm.rank

    @property
    def size(self) -> int:
        return self._comm.size

    @property
    def bytes_sent(self) -> int:
        """The bytes that this rank has sent so far."""
        return self._comm.sent.total()

    def __call__(self, splats: Splats, views: Views, options: Options) -> Projection:
        context = self._context or self._cut(splats.means)
        return NativeProjection(_ShardedKernels(context), splats, views, options)

    @torch.no_grad()
    def balance(
        self, params: MutableMapping[str, Tensor], optimizers: Iterable[torch.optim.Optimizer] = ()
    ) -> None:
        """Cuts space again around `params["means"]`, and moves each Gaussian to its cell's rank.

        Every tensor of `params` has a row for each Gaussian. Each is replaced, in `params` and in
        the optimizers, whose state moves with it.
        """
        owners = self._cut(params["means"]).partition.locate(params["means"])
        optimizers = list(optimizers)

        def moved(rows: Tensor) -> Tensor:
            outgoing = {rank: rows[owners == rank] for rank in self._comm.ranks}
            return torch.cat(list(self._comm.all_to_all("balance", outgoing).values()))

        for name, old in list(params.items()):
            params[name] = new = torch.nn.Parameter(moved(old), old.requires_grad)
            for optimizer in optimizers:
                for group in optimizer.param_groups:
                    group["params"] = [new if p is old else p for p in group["params"]]
                for key, value in optimizer.state.pop(old, {}).items():
                    by_row = torch.is_tensor(value) and value.shape[:1] == old.shape[:1]
                    optimizer.state[new][key] = moved(value) if by_row else value

    def gather(self, rows: Tensor) -> Tensor:
        """Returns all ranks' rows on rank 0, and no rows on the others."""
        outgoing = {rank: rows.detach()[: 0 if rank else None] for rank in self._comm.ranks}
        return torch.cat(list(self._comm.all_to_all("export", outgoing).values()))

    def _cut(self, means: Tensor) -> ShardContext:
        sample = thinned(means.detach(), SAMPLES_PER_CELL).float()
        partition = Partition.agreed(self._comm, sample, len(means), 1)
        self._context = ShardContext(self._comm, self._kernels, partition)
        return self._context


def _transport_device(device: torch.device, group: "dist.ProcessGroup | None") -> torch.device:
    """Returns where tensors must be in order to be sent: gloo sends only from the host's memory."""
    running = dist.is_available() and dist.is_initialized()
    by_gloo = running and "cuda:nccl" not in dist.get_backend_config(group)
    return torch.device("cpu") if by_gloo else device


@dataclass(frozen=True)
class _ShardedBlend:
    view: ShardedView

    def backward(
        self,
        v_image: Tensor,
        v_transmittance: Tensor,
        absgrad: bool,
        v_rows: Tensor,
        moments: bool = False,
    ) -> None:
        self.view.differentiate(v_image, v_transmittance, absgrad, moments)
        self.view.sums(0, v_rows)


class _ShardedKernels:
    """A device's kernels, with the two that need the other ranks replaced."""

    def __init__(self, context: ShardContext) -> None:
        self._context, self.project = context, context.kernels.project
        self.device, self.box_fields = context.kernels.device, context.kernels.box_fields
        self.project_packed, self.fold = context.kernels.project_packed, context.kernels.fold
        self.find_medians = context.kernels.find_medians

    def project_backward(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        v_rows: Tensor,
        boxes: Tensor,
        gradients: Arrays,
        v_pose: Tensor | None,
    ) -> None:
        self._context.kernels.project_backward(arrays, viewpoint, v_rows, boxes, gradients, v_pose)
        if v_pose is not None:
            v_pose.copy_(self._context.comm.all_reduce("poses", v_pose))

    def blend(
        self,
        rows: Tensor,
        boxes: Tensor,
        background: Tensor | None,
        pictures: tuple[Tensor, Tensor],
        differentiable: bool,
        place: Viewpoint | np.ndarray | None = None,
    ) -> _ShardedBlend:
        assert isinstance(place, Viewpoint)
        height, width, channels = pictures[0].shape
        matrices: list[np.ndarray] = [matrix.detach().cpu().numpy() for matrix in place[:2]]
        frustum = Frustum.of(matrices[0], matrices[1], width, height)
        view = ShardedView(self._context, self._context.comm.ranks, frustum, channels)
        view.add(rows, boxes)
        behind = rows.new_zeros(channels) if background is None else background
        for out, drawn in zip(pictures, view.draw(behind, differentiable), strict=True):
            out.copy_(drawn)
        return _ShardedBlend(view)

"""A back end for `rasterization` that draws every rank's Gaussians as one scene."""

import weakref
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..raster.cpu.kernels import CpuKernels
from ..raster.cuda.loading import load_kernels
from ..raster.exchange import Strip
from ..raster.native import Arrays, Kernels, NativeProjection, Viewpoint
from ..raster.records import Options, Projection, Splats, Views
from ..splat.backends.step import Planes
from .comm import Communicator, is_running
from .compositor import Division, ShardedView, Workspace, run_to_end
from .frustum import Frustum
from .partition import Partition
from .strips import split_rows_exactly

SAMPLE = 4096  # of each rank's Gaussians, so that a cell is within a few percent of its share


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
        transport = _transport_device(kernels.device, group)
        self._comm = Communicator(
            transport, group, is_nccl=transport.type == "cuda" and is_running()
        )
        self._kernels: Kernels = kernels
        self._partition: Partition | None = None
        self._idle: list[Workspace] = []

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
        partition = self._partition or self._cut(splats.means)
        kernels = _ShardedKernels(self._comm, self._kernels, partition, self._idle)
        return NativeProjection(kernels, splats, views, options)

    @torch.no_grad()
    def balance(
        self, params: MutableMapping[str, Tensor], optimizers: Iterable[torch.optim.Optimizer] = ()
    ) -> None:
        """Cuts space again around `params["means"]`, and moves each Gaussian to its cell's rank.

        Every tensor of `params` has a row for each Gaussian. Each is replaced, in `params` and in
        the optimizers, whose state moves with it.
        """
        owners = self._cut(params["means"]).locate(params["means"])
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
        return self._comm.gather("export", rows.detach())

    def _cut(self, means: Tensor) -> Partition:
        places = torch.from_numpy(
            np.linspace(0, len(means), min(SAMPLE, len(means)), False).astype(int)
        )
        sample = means.detach()[places.to(means.device)].float().cpu()
        weighted = torch.nn.functional.pad(sample, (0, 1), value=len(means) / max(len(sample), 1))
        samples = torch.cat(self._comm.all_gather("balance", weighted)).numpy()
        weights = samples[:, 3].astype(float)
        self._partition = Partition.of(samples[:, :3], weights, self.size, self._partition)
        return self._partition


def _transport_device(device: torch.device, group: "dist.ProcessGroup | None") -> torch.device:
    """Returns where tensors must be in order to be sent: gloo sends only from the host's memory."""
    by_gloo = is_running() and "cuda:nccl" not in dist.get_backend_config(group)
    return torch.device("cpu") if by_gloo else device


@dataclass(frozen=True)
class _ShardedBlend:
    view: ShardedView
    workspace: Workspace
    strip: Strip

    def backward(
        self,
        v_image: Tensor,
        v_transmittance: Tensor,
        absgrad: bool,
        v_rows: Tensor,
        moments: bool = False,
    ) -> None:
        """Every rank has the whole gradient, and passes on that of its own strip."""
        assert not moments
        rows = slice(self.strip.first, self.strip.end)
        planes = torch.cat([v_image[rows], v_transmittance[rows]], 2).permute(2, 0, 1).contiguous()
        run_to_end(self.view.differentiate(Planes.of(planes), absgrad))
        v_rows.copy_(self.workspace.blender.row_gradients()[: len(v_rows)])


class _ShardedKernels:
    """A device's kernels, with the two that need the other ranks replaced."""

    def __init__(
        self, comm: Communicator, kernels: Kernels, partition: Partition, idle: list[Workspace]
    ) -> None:
        """A view takes a workspace from `idle`, and puts it back when autograd lets go of it."""
        self._comm, self._kernels, self._partition, self._idle = comm, kernels, partition, idle
        self.device, self.box_fields = kernels.device, kernels.box_fields
        self.project, self.project_packed = kernels.project, kernels.project_packed
        self.find_medians, self.run, self.upload = kernels.find_medians, kernels.run, kernels.upload

    def project_backward(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        v_rows: Tensor,
        boxes: Tensor,
        gradients: Arrays,
        v_pose: Tensor | None,
    ) -> None:
        self._kernels.project_backward(arrays, viewpoint, v_rows, boxes, gradients, v_pose)
        if v_pose is not None:
            v_pose.copy_(self._comm.all_reduce("poses", v_pose))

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
        comm, strips = self._comm, split_rows_exactly(height, self._comm.ranks)
        workspace = self._idle.pop() if self._idle else Workspace(comm, self._kernels)
        division = Division(self._partition, frustum, strips, channels)
        view = ShardedView(workspace, division, [len(rows)], differentiable=differentiable)
        for pooled, given in zip(view.places[0], (rows, boxes), strict=True):
            pooled.copy_(given)
        parts = {r: rows.new_empty(channels + 1, s.height, width) for r, s in strips.items()}
        own = parts.pop(comm.rank)
        behind = [] if background is None else background.detach()
        run_to_end(view.forward(view.places, behind, Planes.of(own)))
        comm.send_receive("strips", dict.fromkeys(parts, own), parts)
        for rank, planes in {**parts, comm.rank: own}.items():
            drawn, span = Planes.of(planes), slice(strips[rank].first, strips[rank].end)
            pictures[0][span], pictures[1][span] = drawn.image, planes[-1, ..., None]
        blended = _ShardedBlend(view, workspace, strips[comm.rank])
        weakref.finalize(blended, self._idle.append, workspace)
        return blended

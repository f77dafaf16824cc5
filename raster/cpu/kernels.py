"""The C++ kernels, called with tensors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import rows as layout
from ..native import Arrays, Job, Viewpoint
from ..packed import PackedSplats
from ..records import Footprints
from . import _native
from .machine import default_machine


def _numpy(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().numpy() for tensor in tensors]


def _optional(arrays: Arrays) -> tuple[np.ndarray | None, ...]:
    return tuple(None if tensor is None else tensor.detach().numpy() for tensor in arrays)


@dataclass(frozen=True)
class _BlendedView:
    frame: _native.Frame
    rows: np.ndarray
    reach: np.ndarray
    image: np.ndarray
    transmittance: np.ndarray

    def backward(
        self,
        v_image: Tensor,
        v_transmittance: Tensor,
        absgrad: bool,
        v_rows: Tensor,
        moments: bool = False,
    ) -> None:
        pictures = self.image, self.transmittance, v_image.numpy(), v_transmittance.numpy()
        self.frame.blend_backward(self.rows, self.reach, *pictures, absgrad)
        self.frame.collect(self.rows, self.reach, v_rows.numpy(), moments)


class CpuKernels:
    device = torch.device("cpu")
    box_fields = 2  # the kernels' `reach`

    def __init__(self, machine: _native.Machine | None = None) -> None:
        self.machine = machine or default_machine()
        self._idle: list[_native.Frame] = []  # frames whose memory the next picture can use

    def project(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        rows: Tensor,
        boxes: Tensor,
        out: Footprints | None,
    ) -> None:
        _native.project(self.machine, _optional(arrays), *_lens(viewpoint), *_numpy(rows, boxes))
        if out is None:
            return
        count = out.depths.shape[-1]
        head = rows[:count]
        out.means2d.copy_(head[:, layout.CENTRE])
        out.conics.copy_(layout.conics(head[:, layout.SHAPE].contiguous()))
        out.opacities.copy_(head[:, layout.OPACITY])
        out.depths.copy_(head[:, layout.DEPTH])
        out.radii.copy_(boxes[:, :count].ceil().clamp_max_(2**30).T)

    def project_packed(
        self, splats: PackedSplats, viewpoint: Viewpoint, rows: Tensor, boxes: Tensor
    ) -> None:
        packed = _optional(splats.tensors), splats.count
        _native.project_packed(self.machine, *packed, *_lens(viewpoint), *_numpy(rows, boxes))

    def expand_harmonics(self, splats: PackedSplats) -> Tensor:
        """Returns the SH coefficients [N, K, 3], at the degree that is stored."""
        sh = splats.means.new_empty(splats.count, splats.bases.shape[1] + 1, 3)
        _native.expand_harmonics(self.machine, _optional(splats.tensors), splats.count, sh.numpy())
        return sh

    def project_backward(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        v_rows: Tensor,
        boxes: Tensor,
        gradients: Arrays,
        v_pose: Tensor | None,
    ) -> None:
        v_floats, reach = _numpy(v_rows, boxes)
        pose = _native.project_backward(
            self.machine,
            _optional(arrays),
            *_lens(viewpoint),
            v_floats,
            reach,
            _optional(gradients),
        )
        if v_pose is not None:
            v_pose += v_pose.new_tensor(pose)

    def blend(
        self,
        rows: Tensor,
        boxes: Tensor,
        background: Tensor | None,
        pictures: tuple[Tensor, Tensor],
        differentiable: bool,
        place: Viewpoint | np.ndarray | None = None,
    ) -> _BlendedView:
        frame = self._frame()
        view = _BlendedView(frame, *_numpy(rows, boxes, *pictures))
        height, width, channels = view.image.shape
        behind = np.zeros(channels, np.float32) if background is None else _numpy(background)[0]
        view.frame.clip(place if isinstance(place, np.ndarray) else None)
        view.frame.bin(view.rows, view.reach, width, height)
        view.frame.sort()
        view.frame.blend(view.rows, view.reach, behind, view.image, view.transmittance)
        if not differentiable:
            self._idle.append(frame)
        return view

    def find_medians(self, rows: Tensor, boxes: Tensor, gaussians: Tensor) -> None:
        frame, (floats, reach, found) = self._frame(), _numpy(rows, boxes, gaussians)
        frame.clip(None)
        frame.bin(floats, reach, found.shape[1], found.shape[0])
        frame.sort()
        frame.find_medians(floats, reach, found)
        self._idle.append(frame)

    def run(self, name: str, items: int, job: Job) -> None:
        _native.run_exchange(self.machine, name, items, job.data)

    def upload(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array)

    def _frame(self) -> _native.Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return _native.Frame(self.machine)


def _lens(viewpoint: Viewpoint) -> tuple[int, np.ndarray]:
    viewmat, intrinsics = _numpy(viewpoint.viewmat, viewpoint.intrinsics)
    return viewpoint.sh_degree or 0, layout.camera_floats(viewmat, intrinsics, viewpoint.constants)

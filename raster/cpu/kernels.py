"""The C++ kernels, called with tensors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..native import Arrays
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
        self, v_image: Tensor, v_transmittance: Tensor, absgrad: bool, v_rows: Tensor
    ) -> None:
        pictures = self.image, self.transmittance, v_image.numpy(), v_transmittance.numpy()
        self.frame.blend_backward(self.rows, self.reach, *pictures, absgrad)
        self.frame.collect(self.rows, self.reach, v_rows.numpy())


class CpuKernels:
    def __init__(self, machine: _native.Machine | None = None) -> None:
        self.device = torch.device("cpu")
        self.machine = machine or default_machine()

    def project(
        self, arrays: Arrays, sh_degree: int, camera: Tensor, rows: Tensor, reach: Tensor
    ) -> None:
        _native.project(self.machine, _optional(arrays), sh_degree, *_numpy(camera, rows, reach))

    def project_backward(
        self,
        arrays: Arrays,
        sh_degree: int,
        camera: Tensor,
        v_rows: Tensor,
        reach: Tensor,
        gradients: Arrays,
        v_pose: Tensor | None,
    ) -> None:
        floats, v_floats, extents = _numpy(camera, v_rows, reach)
        pose = _native.project_backward(
            self.machine,
            _optional(arrays),
            sh_degree,
            floats,
            v_floats,
            extents,
            _optional(gradients),
        )
        if v_pose is not None:
            v_pose += torch.tensor(pose)

    def blend(
        self, rows: Tensor, reach: Tensor, background: Tensor, image: Tensor, transmittance: Tensor
    ) -> _BlendedView:
        view = _BlendedView(_native.Frame(self.machine), *_numpy(rows, reach, image, transmittance))
        view.frame.bin(view.rows, view.reach, image.shape[1], image.shape[0])
        view.frame.sort()
        behind = background.detach().numpy()
        view.frame.blend(view.rows, view.reach, behind, view.image, view.transmittance)
        return view

"""Drawing frame after frame without gradients: no footprints, and working memory that is kept."""

import threading
from typing import Protocol

import torch
from torch import Tensor

from . import rows as layout
from .backends import render
from .median import reference_medians
from .native import Kernels, Viewpoint
from .packed import PackedSplats
from .records import Options, Picture, Rasterizer, Splats, Views


class Canvas(Protocol):
    packed: bool  # whether it draws PackedSplats
    local: bool  # whether it draws the splats that it is given, and not a scene held elsewhere

    def draw(
        self, splats: Splats | PackedSplats, view: Views, options: Options, background: Tensor
    ) -> Picture:
        """One camera, and colours as harmonics. Tensors are float32, on the canvas's device."""
        ...


class BackendCanvas:
    """Over any back end."""

    packed, local = False, True

    def __init__(self, backend: Rasterizer) -> None:
        self._backend = backend

    @torch.no_grad()
    def draw(
        self, splats: Splats | PackedSplats, view: Views, options: Options, background: Tensor
    ) -> Picture:
        assert isinstance(splats, Splats)
        return render(splats, view, options, background[None], self._backend)

    @torch.no_grad()
    def medians(self, splats: Splats, view: Views, options: Options) -> Tensor:
        footprints = self._backend(splats, view, options).footprints
        return reference_medians(footprints, view.width, view.height)


class NativeCanvas:
    """Fresh memory for each frame would cost a CPU as much in page faults as the projection."""

    packed, local = True, True

    def __init__(self, kernels: Kernels) -> None:
        self._kernels, self._lock = kernels, threading.Lock()
        self._memory = torch.empty(0, dtype=torch.float32, device=kernels.device)

    def draw(
        self, splats: Splats | PackedSplats, view: Views, options: Options, background: Tensor
    ) -> Picture:
        constants = layout.camera_constants(view.width, view.height, options)
        viewpoint = Viewpoint(view.viewmats[0], view.intrinsics[0], constants, splats.sh_degree)
        image = background.new_empty(view.height, view.width, len(background))
        transmittance = background.new_empty(view.height, view.width, 1)
        with self._lock:
            if isinstance(splats, PackedSplats):
                rows, boxes = self._room_for(splats.count)
                self._kernels.project_packed(splats, viewpoint, rows, boxes)
            else:
                rows, boxes = self._room_for(len(splats.means))
                self._kernels.project(_arrays(splats), viewpoint, rows, boxes, None)
            self._kernels.blend(rows, boxes, background, (image, transmittance), False, viewpoint)
        return Picture(image[None], transmittance[None])

    def medians(self, splats: Splats, view: Views, options: Options) -> Tensor:
        """[H, W]: the Gaussian that takes each pixel's transmittance to a half, or -1."""
        constants = layout.camera_constants(view.width, view.height, options)
        viewpoint = Viewpoint(view.viewmats[0], view.intrinsics[0], constants, None)
        gaussians = self._memory.new_empty(view.height, view.width, dtype=torch.int32)
        with self._lock:
            rows, boxes = self._room_for(len(splats.means))
            self._kernels.project([*_arrays(splats)[:-1], None], viewpoint, rows, boxes, None)
            self._kernels.find_medians(rows, boxes, gaussians)
        return gaussians

    def _room_for(self, count: int) -> tuple[Tensor, Tensor]:
        """Projection leaves the depth after the three colours, so a fourth channel is free."""
        padded, stride, fields = (
            layout.round_up(count),
            layout.row_floats(4),
            self._kernels.box_fields,
        )
        if len(self._memory) < padded * (stride + fields):
            self._memory = self._memory.new_empty(padded * (stride + fields))
        rows, boxes = self._memory[: padded * (stride + fields)].tensor_split([padded * stride])
        return rows.view(padded, stride), boxes.view(fields, padded)


def _arrays(splats: Splats) -> list[Tensor]:
    tensors = splats.means, splats.quats, splats.scales, splats.opacities, splats.colors[0]
    return [tensor.detach().float().contiguous() for tensor in tensors]

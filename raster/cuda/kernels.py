"""The CUDA kernels, called with tensors."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from torch import Tensor

from ..native import Arrays, Viewpoint
from ..packed import PackedSplats
from ..records import Footprints
from .catalogue import COLLECT, FOLD, Techniques, packed_kernel, projection_kernel
from .device import Device, Launch, Struct
from .frame import BOX_FIELDS, Capacity, Frame, Report, projected_struct

# After a crowded view, the guess falls back by this much a frame.
_CAPACITY_DECAY = 0.95
_MOST_SPARE = 2  # and never stays above this many times the need


@dataclass(frozen=True)
class BlendedView:
    device: Device
    frame: Frame

    def backward(
        self,
        v_image: Tensor,
        v_transmittance: Tensor,
        absgrad: bool,
        v_rows: Tensor,
        moments: bool = False,
    ) -> None:
        v_rows.zero_()
        with self.device.launching() as launch:
            self.frame.blend_backward(launch, v_image, v_transmittance, absgrad, v_rows)
            if not moments:
                launch(
                    COLLECT, COLLECT.blocks_for(len(v_rows)), Struct(self.frame.projected, v_rows)
                )


class CudaKernels:
    box_fields = BOX_FIELDS

    def __init__(self, card: Device, techniques: Techniques | None = None) -> None:
        self.card, self.device = card, card.torch_device
        self.techniques = techniques or Techniques()
        self.capacity = Capacity()

    def project(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        rows: Tensor,
        boxes: Tensor,
        out: Footprints | None,
    ) -> None:
        kernel = projection_kernel("project", viewpoint.sh_degree)
        footprints = vars(out).values() if out else [None] * len(fields(Footprints))
        job = Struct(_project_job(arrays, viewpoint, rows, boxes), *footprints)
        with self.card.launching() as launch:
            launch(kernel, kernel.blocks_for(rows.shape[0]), job)

    def project_packed(
        self, splats: PackedSplats, viewpoint: Viewpoint, rows: Tensor, boxes: Tensor
    ) -> None:
        kernel = packed_kernel(splats.sh_degree)
        scene = Struct(*splats.tensors, splats.count, splats.bases.shape[1])
        camera = viewpoint.viewmat, viewpoint.intrinsics, *viewpoint.constants
        job = Struct(scene, *camera, projected_struct(rows, boxes))
        with self.card.launching() as launch:
            launch(kernel, kernel.blocks_for(rows.shape[0]), job)

    def project_backward(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        v_rows: Tensor,
        boxes: Tensor,
        gradients: Arrays,
        v_pose: Tensor | None,
    ) -> None:
        kernel = projection_kernel("project_backward", viewpoint.sh_degree)
        job = Struct(_project_job(arrays, viewpoint, v_rows, boxes), *gradients, v_pose)
        with self.card.launching() as launch:
            launch(kernel, kernel.blocks_for(len(v_rows)), job)

    def blend(
        self,
        rows: Tensor,
        boxes: Tensor,
        background: Tensor | None,
        pictures: tuple[Tensor, Tensor],
        differentiable: bool,
        place: Viewpoint | np.ndarray | None = None,
    ) -> BlendedView:
        def finish(frame: Frame, launch: Launch) -> None:
            frame.blend(launch, background, pictures, differentiable)

        cell = place if isinstance(place, np.ndarray) else None
        return BlendedView(self.card, self._draw(rows, boxes, pictures[0].shape, cell, finish))

    def find_medians(self, rows: Tensor, boxes: Tensor, gaussians: Tensor) -> None:
        def finish(frame: Frame, launch: Launch) -> None:
            frame.find_medians(launch, gaussians)

        self._draw(rows, boxes, (*gaussians.shape, 1), None, finish)

    def _draw(
        self,
        rows: Tensor,
        boxes: Tensor,
        shape: tuple[int, ...],
        cell: np.ndarray | None,
        finish: Callable[[Frame, Launch], None],
    ) -> Frame:
        """Waits only for the count of entries, while the card goes on to `finish`."""
        capacity = self.capacity
        while True:
            frame = Frame(self.card, self.techniques, shape, capacity, cell=cell)
            with self.card.launching() as launch:
                frame.bin(launch, rows, boxes)
                readback = frame.report()
                frame.sort(launch)
                finish(frame, launch)
            report = Report.of(readback)
            needed = Capacity.needed_by(report)
            if not report.overflowed:
                break
            capacity = needed
        spare = min(int(capacity.entries * _CAPACITY_DECAY), needed.entries * _MOST_SPARE)
        entries = max(needed.entries, spare)
        self.capacity = Capacity(entries, max(needed.merge_passes, capacity.merge_passes - 1))
        return frame

    def fold(self, picture: Tensor, layer: Tensor, places: Tensor) -> None:
        with self.card.launching() as launch:
            launch(FOLD, len(places), Struct(picture, layer, places, layer.shape[-1] - 1))


def _project_job(arrays: Arrays, viewpoint: Viewpoint, rows: Tensor, boxes: Tensor) -> Struct:
    means, *_, sh = arrays
    assert means is not None
    camera = viewpoint.viewmat, viewpoint.intrinsics, *viewpoint.constants
    counts = means.shape[0], 0 if sh is None else 3 * sh.shape[-2]
    return Struct(*arrays, *camera, projected_struct(rows, boxes), *counts)

"""The CUDA kernels, called with tensors."""

from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from ..native import Arrays, Job, Viewpoint, floats_on
from ..packed import PackedSplats
from ..records import Footprints, Options, Splats, Views
from ..rows import camera_constants
from . import structs
from .arguments import Placeholder, Struct
from .device import Device, Readback
from .drawing import Backward, Blend, Draw, FrameRunner, Medians, RecordedFrame
from .frame import BOX_FIELDS, Capacity, Report
from .kernel_table import COLLECT, EXCHANGE_KERNELS, Techniques, packed_kernel, projection_kernel
from .recording import Recording, layout_of


@dataclass(frozen=True)
class BlendedView:
    device: Device
    recorded: RecordedFrame
    tensors: tuple[Tensor | None, ...]  # those of the forward pass
    floats: tuple[list[float], ...]

    def backward(
        self,
        v_image: Tensor,
        v_transmittance: Tensor | None,
        absgrad: bool,
        v_rows: Tensor,
        moments: bool = False,
    ) -> None:
        by_light = None if v_transmittance is None else layout_of(v_transmittance)
        work, forward = Backward(layout_of(v_image), by_light, absgrad, moments), self.recorded
        if work not in forward.backward:
            recording = Recording(after=forward.recording)
            work.record(recording, forward.frame, layout_of(v_rows))
            forward.backward[work] = self.device.prepare(recording.commands)
        forward.backward[work]((*self.tensors, v_image, v_transmittance, v_rows), self.floats)

    def words(self, buffer: Placeholder) -> Tensor:
        """Returns one of the frame's buffers, as int32."""
        found = buffer.within(self.tensors)
        assert found is not None
        return found

    def report(self) -> Report:
        """Waits for all that is queued, so the counts of work are complete."""
        return Report.of(self.words(self.recorded.frame.counters).cpu().numpy().tobytes())


class CudaKernels:
    box_fields = BOX_FIELDS

    def __init__(
        self,
        card: Device,
        techniques: Techniques | None = None,
        first_capacity: Capacity | None = None,
    ) -> None:
        self.card, self.device = card, card.torch_device
        self.techniques = techniques or Techniques()
        self._frames = FrameRunner(card, self.techniques, first_capacity or Capacity())

    def draw(
        self, splats: Splats, views: Views, options: Options, backgrounds: Tensor | None
    ) -> tuple[Footprints, Tensor, Tensor]:
        """Returns the footprints, colours and alphas, with one replay for each camera. The splats
        have harmonics, and no gradient is kept."""
        assert splats.sh_degree is not None
        given = splats.means, splats.quats, splats.scales, splats.opacities, splats.colors
        given += views.viewmats, views.intrinsics
        *geometry, colors, viewmats, intrinsics = [floats_on(self.device, t) for t in given]
        backgrounds = None if backgrounds is None else floats_on(self.device, backgrounds)
        cameras, size = views.viewmats.shape[0], (views.height, views.width)
        _, count, harmonics, channels = splats.colors.shape
        channels += options.depth  # the projection leaves the depth after the colour
        new = viewmats.new_empty
        footprints = (
            *(new(cameras, count, 2), new(cameras, count, 3)),
            *(new(cameras, count), new(cameras, count)),
            new(cameras, count, 2, dtype=torch.int32),
        )
        image, alphas = new(cameras, *size, channels), new(cameras, *size, 1)
        work = Draw(count, harmonics, splats.sh_degree, (*size, channels))
        whole = colors, viewmats, intrinsics, *footprints, backgrounds, image, alphas
        floats = (camera_constants(views.width, views.height, options),)
        for c in range(cameras):
            # The first camera's part of a tensor starts where the whole does, and slicing is slow.
            own = [t if t is None else t[c % len(t)] for t in whole] if c else whole
            self._frames.run(work, count, size, (*geometry, *own), floats)
        return Footprints(*footprints), image, alphas

    def project(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        rows: Tensor,
        boxes: Tensor,
        out: Footprints | None,
    ) -> None:
        kernel = projection_kernel("project", viewpoint.sh_degree)
        outputs = {field.name: getattr(out, field.name, None) for field in fields(Footprints)}
        job = structs.ProjectForwardJob(
            inputs=_project_job(arrays, viewpoint, rows, boxes),
            footprints=structs.Footprints(**outputs),
        )
        with self.card.launching() as launch:
            launch(kernel, kernel.blocks_for(rows.shape[0]), job)

    def project_packed(
        self, splats: PackedSplats, viewpoint: Viewpoint, rows: Tensor, boxes: Tensor
    ) -> None:
        kernel = packed_kernel(splats.sh_degree)
        arrays = {name: field for name, field in vars(splats).items() if isinstance(field, Tensor)}
        job = structs.PackedProjectJob(
            scene=structs.PackedScene(**arrays, count=splats.count, higher=splats.bases.shape[1]),
            viewpoint=_viewpoint(viewpoint),
            projected=structs.Projected.of(rows, boxes),
        )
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
        job = structs.ProjectBackwardJob(
            forward=_project_job(arrays, viewpoint, v_rows, boxes),
            gradients=structs.GaussianArrays.of(gradients),
            v_pose=v_pose,
        )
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
        cell = place if isinstance(place, np.ndarray) else None
        work, tensors, floats = _blending(rows, boxes, background, pictures, differentiable, cell)
        size = pictures[0].shape[:2]
        recorded, workspace = self._frames.run(work, rows.shape[0], size, tensors, floats)
        return BlendedView(self.card, recorded, (workspace, *tensors), floats)

    def queue_blend(
        self,
        rows: Tensor,
        boxes: Tensor,
        background: Tensor | None,
        pictures: tuple[Tensor, Tensor],
        differentiable: bool,
        cell: np.ndarray | None,
        capacity: Capacity,
        halted: Tensor,
    ) -> tuple[BlendedView, Readback]:
        """Like `blend`, but it never waits. A view that does not fit sets `halted`, an int32, and
        is drawn as if empty. The readback is a `Report`."""
        given = rows, boxes, background, pictures, differentiable, cell, halted
        work, tensors, floats = _blending(*given)
        recorded, workspace, report = self._frames.queue(work, capacity, tensors, floats)
        return BlendedView(self.card, recorded, (workspace, *tensors), floats), report

    def collect(self, rows: Tensor, boxes: Tensor, sums: Tensor) -> None:
        """Turns the backward blend's moments into the rows' gradient, in place."""
        job = structs.CollectJob(projected=structs.Projected.of(rows, boxes), v_rows=sums)
        with self.card.launching() as launch:
            launch(COLLECT, COLLECT.blocks_for(len(rows)), job)

    def find_medians(self, rows: Tensor, boxes: Tensor, gaussians: Tensor) -> None:
        work = Medians(layout_of(rows), gaussians.shape)
        self._frames.run(work, rows.shape[0], gaussians.shape, (rows, boxes, gaussians))

    def run(self, name: str, items: int, job: Job) -> None:
        assert isinstance(job, Struct)
        with self.card.launching() as launch:
            if items:
                launch(EXCHANGE_KERNELS[name], items, job)

    def upload(self, array: np.ndarray) -> Tensor:
        return self.card.upload(array)


def _blending(
    rows: Tensor,
    boxes: Tensor,
    background: Tensor | None,
    pictures: tuple[Tensor, Tensor],
    differentiable: bool,
    cell: np.ndarray | None,
    halted: Tensor | None = None,
) -> tuple[Blend, tuple[Tensor | None, ...], tuple[list[float], ...]]:
    """Returns a blend's recording, and the tensors and the floats for its replay."""
    floats = () if cell is None else (cell.tolist(),)
    layouts = layout_of(rows), layout_of(pictures[0]), layout_of(pictures[1])
    work = Blend(*layouts, differentiable, clipped=bool(floats))
    return work, (rows, boxes, background, *pictures, halted), floats


def _viewpoint(of: Viewpoint) -> structs.Viewpoint:
    return structs.Viewpoint(viewmat=of.viewmat, intrinsics=of.intrinsics, constants=of.constants)


def _project_job(
    arrays: Arrays, viewpoint: Viewpoint, rows: Tensor, boxes: Tensor
) -> structs.ProjectJob:
    means, *_, sh = arrays
    assert means is not None
    return structs.ProjectJob(
        gaussians=structs.GaussianArrays.of(arrays),
        viewpoint=_viewpoint(viewpoint),
        projected=structs.Projected.of(rows, boxes),
        count=means.shape[0],
        sh_stride=0 if sh is None else 3 * sh.shape[-2],
    )

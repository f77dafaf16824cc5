"""The CUDA kernels, called with tensors."""

from dataclasses import dataclass

from torch import Tensor

from ..native import Arrays
from .catalogue import COLLECT, Techniques, projection_kernel
from .device import Device, Struct
from .frame import Capacity, Frame, Report, projected_struct

# After a crowded view, the guess falls back by this much a frame.
_CAPACITY_DECAY = 0.95


@dataclass(frozen=True)
class BlendedView:
    device: Device
    frame: Frame
    projected: Struct

    def backward(
        self, v_image: Tensor, v_transmittance: Tensor, absgrad: bool, v_rows: Tensor
    ) -> None:
        v_rows.zero_()
        with self.device.launching() as launch:
            self.frame.blend_backward(launch, v_image, v_transmittance, absgrad, v_rows)
            launch(COLLECT, COLLECT.blocks_for(len(v_rows)), Struct(self.projected, v_rows))


class CudaKernels:
    def __init__(self, card: Device, techniques: Techniques | None = None) -> None:
        self.card, self.device = card, card.torch_device
        self.techniques = techniques or Techniques()
        self.capacity = Capacity()

    def project(
        self, arrays: Arrays, sh_degree: int, camera: Tensor, rows: Tensor, reach: Tensor
    ) -> None:
        kernel = projection_kernel("project", None if arrays[-1] is None else sh_degree)
        with self.card.launching() as launch:
            launch(kernel, kernel.blocks_for(len(rows)), _project_job(arrays, camera, rows, reach))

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
        kernel = projection_kernel("project_backward", None if arrays[-1] is None else sh_degree)
        job = Struct(_project_job(arrays, camera, v_rows, reach), Struct(*gradients), v_pose)
        with self.card.launching() as launch:
            launch(kernel, kernel.blocks_for(len(v_rows)), job)

    def blend(
        self, rows: Tensor, reach: Tensor, background: Tensor, image: Tensor, transmittance: Tensor
    ) -> BlendedView:
        """Waits only for the count of entries, while the card goes on to the blend."""
        capacity = self.capacity
        while True:
            frame = Frame(self.card, self.techniques, tuple(image.shape), capacity)
            with self.card.launching() as launch:
                frame.bin(launch, rows, reach)
                readback = frame.report()
                frame.sort(launch)
                frame.blend(launch, background, image, transmittance)
            report = Report.of(readback)
            needed = Capacity.needed_by(report)
            if not report.overflowed:
                break
            capacity = needed
        entries = max(needed.entries, int(capacity.entries * _CAPACITY_DECAY))
        self.capacity = Capacity(entries, max(needed.merge_passes, capacity.merge_passes - 1))
        return BlendedView(self.card, frame, projected_struct(rows, reach))


def _project_job(arrays: Arrays, camera: Tensor, rows: Tensor, reach: Tensor) -> Struct:
    means, *_, sh = arrays
    assert means is not None
    sh_stride = 0 if sh is None else 3 * sh.shape[1]
    return Struct(Struct(*arrays), camera, projected_struct(rows, reach), len(means), sh_stride)

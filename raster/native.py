"""Autograd over a device's kernels, in two steps: project to rows, then blend the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import rows as layout
from .packed import PackedSplats
from .records import AbsgradSink, Blended, Footprints, Options, Splats, Views

# Means, quats, scales, opacities, and SH or None: contiguous float32.
Arrays = Sequence[Tensor | None]


class Viewpoint(NamedTuple):
    """One camera, and how to draw from it."""

    viewmat: Tensor
    intrinsics: Tensor
    constants: tuple[float, ...]  # rows.camera_constants
    sh_degree: int | None


class Job(Protocol):
    """A kernel's argument: a C++ struct."""

    data: bytes


class BlendedView(Protocol):
    """What one view's backward pass needs from its forward pass."""

    def backward(
        self,
        v_image: Tensor,
        v_transmittance: Tensor,
        absgrad: bool,
        v_rows: Tensor,
        moments: bool = False,
    ) -> None:
        """Fills `v_rows` with the rows' gradient, or with `moments` the sums that Adam takes."""
        ...


class Kernels(Protocol):
    """One device's kernels. Each call handles one camera, and writes into the tensors given.

    Footprints to fill have no axis for the camera, or one of size 1.
    `boxes` is [box_fields, padded]: what the device's binning wants to know of each Gaussian.
    """

    device: torch.device
    box_fields: int

    def project(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        rows: Tensor,
        boxes: Tensor,
        out: Footprints | None,
    ) -> None: ...

    def project_backward(
        self,
        arrays: Arrays,
        viewpoint: Viewpoint,
        v_rows: Tensor,
        boxes: Tensor,
        gradients: Arrays,
        v_pose: Tensor | None,
    ) -> None:
        """Adds to `gradients`, and to the camera's own [POSE_FLOATS] if that is wanted."""
        ...

    def blend(
        self,
        rows: Tensor,
        boxes: Tensor,
        background: Tensor | None,
        pictures: tuple[Tensor, Tensor],
        differentiable: bool,
        place: Viewpoint | np.ndarray | None = None,
    ) -> BlendedView:
        """Fills the image and the transmittance. No background means black.

        `place` is where the rows were projected from, or `rows.cell_floats` to draw one cell alone.
        """
        ...

    def project_packed(
        self, splats: PackedSplats, viewpoint: Viewpoint, rows: Tensor, boxes: Tensor
    ) -> None: ...

    def find_medians(self, rows: Tensor, boxes: Tensor, gaussians: Tensor) -> None:
        """Fills `gaussians`, int32 [H, W], as `median.reference_medians` defines them."""
        ...

    def run(self, name: str, items: int, job: Job) -> None:
        """Runs one of the kernels that exchange.py calls, over tiles or groups of Gaussians."""
        ...

    def upload(self, array: np.ndarray) -> Tensor:
        """Returns the array on the device, without waiting for it."""
        ...


@dataclass(frozen=True)
class _Setup:
    """The inputs of a drawing that are not differentiated."""

    kernels: Kernels
    poses: Tensor
    intrinsics: Tensor
    size: tuple[int, int]  # height and width
    constants: tuple[float, ...]
    sh_degree: int | None
    color_channels: int
    depth: bool

    def viewpoint(self, viewmats: Tensor, camera: int) -> Viewpoint:
        return Viewpoint(viewmats[camera], self.intrinsics[camera], self.constants, self.sh_degree)

    def arrays(self, tensors: Sequence[Tensor], camera: int) -> Arrays:
        *geometry, colors = tensors
        return [*geometry, None if self.sh_degree is None else colors[camera % colors.shape[0]]]

    @property
    def colors(self) -> slice:
        return slice(layout.HEAD, layout.HEAD + self.color_channels)


def _project(setup: _Setup, viewmats: Tensor, *gaussians: Tensor) -> tuple[Tensor, ...]:
    """Returns the rows, the boxes, and the fields of Footprints."""
    colors, empty = gaussians[-1], viewmats.new_empty
    cameras, count = viewmats.shape[0], colors.shape[1]
    padded = layout.round_up(count)
    rows = empty((cameras, padded, layout.row_floats(setup.color_channels + setup.depth)))
    boxes = empty((cameras, setup.kernels.box_fields, padded))
    fields = [empty((cameras, count, *tail)) for tail in ((2,), (3,), (), ())]
    fields.append(empty((cameras, count, 2), dtype=torch.int32))
    for c in range(cameras):
        # Slicing is a good part of a small frame's time, and one camera needs none of these.
        out = Footprints(*(fields if cameras == 1 else [field[c] for field in fields]))
        viewpoint = setup.viewpoint(viewmats, c)
        setup.kernels.project(setup.arrays(gaussians, c), viewpoint, rows[c], boxes[c], out)
    if setup.sh_degree is None:
        rows[:, :count, setup.colors] = colors
    if setup.depth:
        rows[:, :count, setup.colors.stop] = Footprints(*fields).depths
    return rows, boxes, *fields


def _blend(
    setup: _Setup, rows: Tensor, boxes: Tensor, backgrounds: Tensor | None, differentiable: bool
) -> tuple[Tensor, Tensor, list[BlendedView]]:
    cameras, views = rows.shape[0], []
    image = rows.new_empty((cameras, *setup.size, setup.color_channels + setup.depth))
    transmittance = rows.new_empty((cameras, *setup.size, 1))
    for c in range(cameras):
        background = None if backgrounds is None else backgrounds[c]
        pictures = image[c], transmittance[c]
        place = setup.viewpoint(setup.poses, c)
        view = setup.kernels.blend(rows[c], boxes[c], background, pictures, differentiable, place)
        if differentiable:
            views.append(view)
    return image, transmittance, views


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, setup: _Setup, *inputs: Tensor) -> tuple[Tensor, ...]:
        rows, boxes, *_, radii = outputs = _project(setup, *inputs)
        ctx.setup = replace(setup, intrinsics=setup.intrinsics.clone())  # the caller may reuse them
        ctx.save_for_backward(rows, boxes, *inputs)
        ctx.mark_non_differentiable(boxes, radii)
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grad_outputs: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        setup: _Setup = ctx.setup
        rows, boxes, viewmats, *gaussians = ctx.saved_tensors
        v_rows, _, v_means2d, v_conics, v_opacities, v_depths, _ = grad_outputs
        # The rows are private to this graph, so their gradient can be changed in place.
        v_rows = torch.zeros_like(rows) if v_rows is None else v_rows
        count = len(gaussians[0])
        v = v_rows[:, :count]
        v[..., layout.CENTRE] = 0 if v_means2d is None else v_means2d
        v[..., layout.DEPTH] = v[..., setup.colors.stop] if setup.depth else 0
        if v_conics is not None:
            visible = boxes[:, 0, :count] > 0  # the others' rows may be unwritten
            shapes = rows[:, :count, layout.SHAPE][visible]
            v[..., layout.SHAPE][visible] += layout.shape_gradients(shapes, v_conics[visible])
        for column, gradient in (layout.OPACITY, v_opacities), (layout.DEPTH, v_depths):
            if gradient is not None:
                v[..., column] += gradient

        gradients = [torch.zeros_like(tensor) for tensor in gaussians]
        v_poses = rows.new_zeros(len(rows), layout.POSE_FLOATS) if ctx.needs_input_grad[1] else None
        for c in range(len(rows)):
            setup.kernels.project_backward(
                *(setup.arrays(gaussians, c), setup.viewpoint(viewmats, c), v_rows[c], boxes[c]),
                *(setup.arrays(gradients, c), None if v_poses is None else v_poses[c]),
            )
            if setup.sh_degree is None:
                gradients[-1][c % len(gradients[-1])] += v[c, :, setup.colors]
        v_viewmats = None if v_poses is None else layout.viewmat_gradients(viewmats, v_poses)
        return None, v_viewmats, *gradients


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        setup: _Setup,
        on_absgrad: AbsgradSink | None,
        means2d: Tensor,  # the rows hold the same values; this only receives their gradient
        rows: Tensor,
        boxes: Tensor,
        backgrounds: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        image, transmittance, views = _blend(setup, rows.detach(), boxes, backgrounds, True)
        ctx.on_absgrad, ctx.count = on_absgrad, means2d.shape[1]
        ctx.views = views
        ctx.save_for_backward(rows, transmittance)
        # The backward pass reads the pictures, and callers may change theirs in place.
        return image.clone(), transmittance.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grad_outputs: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        v_image, v_transmittance = grad_outputs
        rows, transmittance = ctx.saved_tensors
        v_rows = torch.empty_like(rows)
        for c, view in enumerate(ctx.views):
            view.backward(v_image[c], v_transmittance[c], ctx.on_absgrad is not None, v_rows[c])
        # Autograd frees saved tensors but not these, and a script may keep every step's loss.
        if not torch._C._autograd._get_current_graph_task_keep_graph():  # pyright: ignore[reportAttributeAccessIssue]
            ctx.views = []
        if ctx.on_absgrad:
            ctx.on_absgrad(v_rows[:, : ctx.count, layout.ABSGRAD].clone())
        v_means2d = v_rows[:, : ctx.count, layout.CENTRE].clone()
        v_backgrounds = (v_image * transmittance).sum((1, 2)) if ctx.needs_input_grad[5] else None
        return None, None, v_means2d, v_rows, None, v_backgrounds


def wants_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def floats_on(device: torch.device, tensor: Tensor) -> Tensor:
    """Returns the tensor as the kernels take it: contiguous float32."""
    if tensor.dtype is not torch.float32 or tensor.device != device:
        tensor = tensor.to(device, torch.float32)
    return tensor.contiguous()


class NativeProjection:
    def __init__(self, kernels: Kernels, splats: Splats, views: Views, options: Options) -> None:
        self._device = kernels.device
        self._setup = setup = _Setup(
            kernels,
            self._on_device(views.viewmats.detach()),
            self._on_device(views.intrinsics),
            (views.height, views.width),
            layout.camera_constants(views.width, views.height, options),
            splats.sh_degree,
            splats.channels,
            options.depth,
        )
        gaussians = splats.means, splats.quats, splats.scales, splats.opacities, splats.colors
        inputs = [self._on_device(tensor) for tensor in (views.viewmats, *gaussians)]
        project: Any = _Project.apply if wants_gradient(*inputs) else _project
        self.rows, self.boxes, *fields = project(setup, *inputs)
        self.footprints = Footprints(*fields)

    def blend(
        self, means2d: Tensor, backgrounds: Tensor | None, on_absgrad: AbsgradSink | None
    ) -> Blended:
        backgrounds = None if backgrounds is None else self._on_device(backgrounds)
        if not wants_gradient(self.rows, backgrounds):
            return Blended(*_blend(self._setup, self.rows, self.boxes, backgrounds, False)[:2])
        inputs = self._on_device(means2d), self.rows, self.boxes, backgrounds
        outputs: Any = _Blend.apply(self._setup, on_absgrad, *inputs)
        return Blended(*outputs)

    def _on_device(self, tensor: Tensor) -> Tensor:
        return floats_on(self._device, tensor)

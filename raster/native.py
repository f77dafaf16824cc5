"""Autograd over a device's kernels, in two steps: project to rows, then blend the rows."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import rows as layout
from .records import AbsgradSink, Backend, Footprints, Options, Picture, Splats, Views

# Means, quats, scales, opacities, and SH or None: contiguous float32.
Arrays = Sequence[Tensor | None]


class BlendedView(Protocol):
    """What one view's backward pass needs from its forward pass."""

    def backward(
        self, v_image: Tensor, v_transmittance: Tensor, absgrad: bool, v_rows: Tensor
    ) -> None: ...


class Kernels(Protocol):
    """One device's kernels. Each call handles one camera, and writes into the tensors given."""

    device: torch.device

    def project(
        self, arrays: Arrays, sh_degree: int, camera: Tensor, rows: Tensor, reach: Tensor
    ) -> None: ...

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
        """Adds to `gradients`, and to the camera's own [POSE_FLOATS] if that is wanted."""
        ...

    def blend(
        self, rows: Tensor, reach: Tensor, background: Tensor, image: Tensor, transmittance: Tensor
    ) -> BlendedView: ...


def _arrays(tensors: Sequence[Tensor], camera: int, sh_degree: int | None) -> Arrays:
    *geometry, colors = tensors
    return [*geometry, None if sh_degree is None else colors[camera % len(colors)]]


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        kernels: Kernels,
        sh_degree: int | None,
        depth: bool,
        cameras: Tensor,
        *gaussians: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        colors = gaussians[-1]
        count, channels = colors.shape[1], colors.shape[-1]
        padded = layout.round_up(count)
        rows = cameras.new_empty(len(cameras), padded, layout.row_floats(channels + depth))
        reach = cameras.new_empty(len(cameras), 2, padded)
        for c, camera in enumerate(cameras):
            arrays = _arrays(gaussians, c, sh_degree)
            kernels.project(arrays, sh_degree or 0, camera, rows[c], reach[c])
        if sh_degree is None:
            rows[:, :count, layout.HEAD : layout.HEAD + channels] = colors
        if depth:
            rows[..., layout.HEAD + channels] = rows[..., layout.DEPTH]
        ctx.setup = kernels, sh_degree, depth
        ctx.save_for_backward(cameras, reach, *gaussians)
        ctx.mark_non_differentiable(reach)
        return rows[:, :count, layout.CENTRE].clone(), rows, reach

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        kernels, sh_degree, depth = ctx.setup
        cameras, reach, *gaussians = ctx.saved_tensors
        colors = gaussians[-1]
        count, channels = colors.shape[1], colors.shape[-1]
        v_rows = upstream[1].contiguous()  # private to this graph, so it can be changed in place
        v_rows[:, :count, layout.CENTRE] = upstream[0]
        if depth:
            v_rows[..., layout.DEPTH] += v_rows[..., layout.HEAD + channels]
        gradients = [torch.zeros_like(tensor) for tensor in gaussians]
        v_cameras = torch.zeros_like(cameras)
        for c, camera in enumerate(cameras):
            arrays, sums = _arrays(gaussians, c, sh_degree), _arrays(gradients, c, sh_degree)
            v_pose = v_cameras[c, : layout.POSE_FLOATS] if ctx.needs_input_grad[3] else None
            kernels.project_backward(
                arrays, sh_degree or 0, camera, v_rows[c], reach[c], sums, v_pose
            )
            if sh_degree is None:
                v_colors = v_rows[c, :count, layout.HEAD : layout.HEAD + channels]
                gradients[-1][c % len(colors)] += v_colors
        return None, None, None, v_cameras, *gradients


class _Blend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        projection: "NativeProjection",
        on_absgrad: AbsgradSink | None,
        means2d: Tensor,  # the rows hold the same values; this only receives their gradient
        rows: Tensor,
        backgrounds: Tensor,
    ) -> tuple[Tensor, Tensor]:
        size = len(rows), projection.views.height, projection.views.width
        image = rows.new_empty(*size, backgrounds.shape[-1])
        transmittance = rows.new_empty(*size, 1)
        differentiable = rows.requires_grad or backgrounds.requires_grad
        ctx.views, ctx.on_absgrad, ctx.count = [], on_absgrad, means2d.shape[1]
        for c in range(len(rows)):
            view = projection.kernels.blend(
                rows[c].detach(), projection.reach[c], backgrounds[c], image[c], transmittance[c]
            )
            if differentiable:
                ctx.views.append(view)
        ctx.save_for_backward(rows, transmittance)
        # The backward pass reads the pictures, and callers may change theirs in place.
        return (image.clone(), transmittance.clone()) if differentiable else (image, transmittance)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        v_image, v_transmittance = upstream
        rows, transmittance = ctx.saved_tensors
        v_rows = torch.empty_like(rows)
        for c, view in enumerate(ctx.views):
            view.backward(v_image[c], v_transmittance[c], ctx.on_absgrad is not None, v_rows[c])
        if ctx.on_absgrad:
            ctx.on_absgrad(v_rows[:, : ctx.count, layout.ABSGRAD].clone())
        v_rows[..., layout.DEPTH] = 0
        v_backgrounds = (v_image * transmittance).sum((1, 2)) if ctx.needs_input_grad[4] else None
        return None, None, v_rows[:, : ctx.count, layout.CENTRE].clone(), v_rows, v_backgrounds


class NativeProjection:
    def __init__(self, kernels: Kernels, splats: Splats, views: Views, options: Options) -> None:
        self.kernels, self.views = kernels, views
        gaussians = splats.means, splats.quats, splats.scales, splats.opacities, splats.colors
        inputs = map(self._on_device, (layout.camera_floats(views, options), *gaussians))
        outputs: Any = _Project.apply(kernels, splats.sh_degree, options.depth, *inputs)
        self.means2d, self.rows, self.reach = outputs

    def footprints(self) -> Footprints:
        count = self.means2d.shape[1]
        head = self.rows[:, :count, : layout.HEAD]
        radii = self.reach[..., :count].ceil().clamp_max_(2**30).int().mT.contiguous()
        conics = layout.conics(head[..., layout.SHAPE].contiguous())
        opacities, depths = head[..., layout.OPACITY].clone(), head[..., layout.DEPTH].clone()
        return Footprints(self.means2d, conics, opacities, depths, radii)

    def blend(
        self, means2d: Tensor, backgrounds: Tensor, on_absgrad: AbsgradSink | None
    ) -> Picture:
        means2d, backgrounds = self._on_device(means2d), self._on_device(backgrounds)
        outputs: Any = _Blend.apply(self, on_absgrad, means2d, self.rows, backgrounds)
        return Picture(*outputs)

    def _on_device(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.kernels.device, torch.float32).contiguous()


def backend_of(kernels: Kernels) -> Backend:
    return partial(NativeProjection, kernels)

"""The float layouts that the kernels read. Keep in step with math/footprint.h and projection.h."""

import functools

import torch
from torch import Tensor

from .records import Options, Views

BLOCK = 16  # arrays of Gaussians are padded to a multiple of this

# Columns of a projected Gaussian's row, and of its gradient.
CENTRE = slice(0, 2)
SHAPE = slice(2, 5)  # inverse_x, shear, inverse_y
OPACITY = 5
DEPTH = 6
ABSGRAD = slice(6, 8)  # as the backward blend leaves it
HEAD = 8  # colours follow

POSE_FLOATS = 15  # of a camera: the part that has a gradient


def round_up(count: int, multiple: int = BLOCK) -> int:
    return -(-count // multiple) * multiple


def row_floats(channels: int) -> int:
    """Whole cache lines."""
    return round_up(HEAD + channels)


def camera_floats(views: Views, options: Options) -> Tensor:
    """[C, 25] float32, differentiable in the view matrices."""
    viewmats, k = views.viewmats, views.intrinsics.detach()
    positions = torch.linalg.inv_ex(viewmats.double()).inverse[:, :3, 3]
    lenses = torch.stack([k[:, 0, 0], k[:, 1, 1], k[:, 0, 2], k[:, 1, 2]], -1)
    planes = [options.near_plane, options.far_plane]
    shared = _constants(
        k.device, views.width, views.height, *planes, options.eps2d, options.antialiased
    )
    parts = [viewmats[:, :3].flatten(1), positions, lenses, shared.expand(len(k), -1)]
    return torch.cat([part.to(viewmats.device, torch.float32) for part in parts], -1)


@functools.lru_cache(maxsize=64)
def _constants(device: torch.device, *values: float) -> Tensor:
    """Cached, because copying them to a GPU waits for everything queued on it."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def conics(shapes: Tensor) -> Tensor:
    """The SHAPE columns [..., 3] to xx, xy and yy of the inverse covariance."""
    inverse_x, shear, inverse_y = shapes.unbind(-1)
    xx = inverse_x * inverse_x
    xy = -xx * shear
    return torch.stack([xx, xy, inverse_y * inverse_y - xy * shear], -1)

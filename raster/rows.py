"""The float layouts that the kernels read. Keep in step with math/footprint.h and projection.h."""

import numpy as np
import torch
from torch import Tensor

from .records import Options

BLOCK = 16  # arrays of Gaussians are padded to a multiple of this

# Columns of a projected Gaussian's row, and of its gradient.
CENTRE = slice(0, 2)
SHAPE = slice(2, 5)  # inverse_x, shear, inverse_y
OPACITY = 5
DEPTH = 6
ABSGRAD = slice(6, 8)  # as the backward blend leaves it
HEAD = 8  # colours follow

POSE_FLOATS = 15  # of a camera: the part that has a gradient


def round_up(count: int) -> int:
    return -(-count // BLOCK) * BLOCK


def row_floats(channels: int) -> int:
    """Returns a row's length, rounded up to whole cache lines."""
    return round_up(HEAD + channels)


def camera_constants(width: int, height: int, options: Options) -> tuple[float, ...]:
    """Returns the last floats of the kernels' Camera."""
    planes = options.near_plane, options.far_plane
    return tuple(map(float, (width, height, *planes, options.eps2d, options.antialiased)))


@np.errstate(over="ignore", invalid="ignore")  # the kernels take infinities
def camera_floats(
    viewmat: np.ndarray, intrinsics: np.ndarray, constants: tuple[float, ...]
) -> np.ndarray:
    """Returns the kernels' whole Camera, on the host."""
    try:
        position = np.linalg.solve(viewmat[:3, :3].astype(float), -viewmat[:3, 3])
    except np.linalg.LinAlgError:
        position = np.full(3, np.nan)
    lens = intrinsics[0, 0], intrinsics[1, 1], intrinsics[0, 2], intrinsics[1, 2]
    return np.concatenate([viewmat[:3].ravel(), position, lens + constants], dtype=np.float32)


def cell_floats(rays: np.ndarray, position: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Returns the Cell of math/cell.h. `box` is [2, 3], in world coordinates."""
    return np.concatenate([rays.ravel(), (box - position).ravel()], dtype=np.float32)


def viewmat_gradients(viewmats: Tensor, v_poses: Tensor) -> Tensor:
    """Returns them from the kernels' sums, [C, POSE_FLOATS]. The camera's position is the last
    column of the inverse."""
    inverses = torch.linalg.inv_ex(viewmats).inverse
    v_positions = torch.nn.functional.pad(v_poses[:, 12:, None], (3, 0, 0, 1))
    direct = torch.nn.functional.pad(v_poses[:, :12].unflatten(1, (3, 4)), (0, 0, 0, 1))
    return direct - inverses.mT @ v_positions @ inverses.mT


def conics(shapes: Tensor) -> Tensor:
    """Turns the SHAPE columns [..., 3] into xx, xy and yy of the inverse covariance."""
    inverse_x, shear, inverse_y = shapes.unbind(-1)
    xx = inverse_x * inverse_x
    xy = -xx * shear
    return torch.stack([xx, xy, inverse_y * inverse_y - xy * shear], -1)


def shape_gradients(shapes: Tensor, v_conics: Tensor) -> Tensor:
    with torch.enable_grad():
        shapes = shapes.detach().requires_grad_()
        return torch.autograd.grad(conics(shapes), shapes, v_conics)[0]

"""Moves the dynamic Gaussians to where the photos show them, without changing their appearance.

One Gaussian's gradient reaches a pixel or two, and a hand can move thirty in a frame. So they move
together, by a deformation field whose nodes pool their gradients, against blurred photos. The
search goes from coarse to fine: first with few nodes and much blur, then with more and less.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ...raster import rows as layout
from ..backends.parameters import GEOMETRY, LOGIT, MEAN, QUAT, Parameters
from ..backends.step import Planes
from ..camera import Camera
from . import hyperparameters as hp
from .compositor import FrameContext
from .deformation import DeformationField
from .windows import WindowedView


def track(
    context: FrameContext, dynamic: Parameters, views: Iterator[WindowedView], cell_size: float
) -> None:
    """Moves the means in place. `cell_size` is a cell's width in the world, and `views` is
    endless."""
    for level in hp.LEVELS:
        start = dynamic.values[MEAN]
        field = DeformationField(start, level.spacing * cell_size)
        shifts, momentum = np.zeros((2, len(field.nodes), 3), np.float32)
        energy = np.zeros(len(field.nodes))
        for update in range(hp.UPDATES):
            gradients = np.array(
                [
                    _node_gradients(
                        context, dynamic, next(views), field, field.nodes + shifts, level.blur
                    )
                    for _ in range(hp.VIEWS_PER_UPDATE)
                ]
            )
            # A node takes a full stride where the cameras agree, and little where they do not.
            energy += (np.square(gradients).sum(2).mean(0) - energy) / (update + 1)
            momentum += (gradients.mean(0) - momentum) * (1 - hp.MOMENTUM)
            scale = np.sqrt(energy + hp.DAMPING * np.median(energy)).clip(1e-30)
            stride = level.stride * hp.FINAL_STRIDE ** ((update / (hp.UPDATES - 1)) ** 2)
            shifts -= stride * cell_size * momentum / scale[:, None]
            dynamic.values[MEAN] = start + field.interpolate(shifts)


def rotate(dynamic: Parameters, before: Tensor, cell_size: float) -> None:
    """Rotates each Gaussian as its neighbourhood has rotated since the means were `before`
    [N, 3]."""
    values = dynamic.values[GEOMETRY]
    means, confidence = values[:, MEAN], values[:, LOGIT].sigmoid()
    field = DeformationField(means, hp.ROTATION_SPACING * cell_size)
    halves = (field.rotations((means + before) / 2, means - before, confidence) / 2).float()
    real, vector = values[:, QUAT].split([1, 3], 1)
    turned = (
        real - (halves * vector).sum(1, keepdim=True),
        vector + real * halves + halves.cross(vector, 1),
    )
    dynamic.values[QUAT] = torch.nn.functional.normalize(torch.cat(turned, 1))


def _node_gradients(
    context: FrameContext,
    dynamic: Parameters,
    view: WindowedView,
    field: DeformationField,
    nodes: np.ndarray,
    blur: float,
) -> np.ndarray:
    """Returns the gradient [nodes, 3] of the squared, blurred difference from one photo."""
    compositor, residual = view.draw_coarse(context, dynamic)
    residual = residual.clamp_(-hp.LARGEST_RESIDUAL, hp.LARGEST_RESIDUAL)
    if blur:
        down, across = (_blurring(side, blur, residual.device) for side in residual.shape[1:])
        residual = (down @ residual @ across).mul_(view.weights)
    v_rows = compositor.differentiate(Planes(residual, None), absgrad=False, moments=False)
    on_screen = field.gather(v_rows[: len(dynamic), layout.CENTRE])
    return _in_world(np.nan_to_num(on_screen), nodes, view.observation.grid.camera)


def _in_world(on_screen: np.ndarray, points: np.ndarray, camera: Camera) -> np.ndarray:
    """Returns the gradient by `points`, given that by their projections. It is scaled by their
    squared depth, so that cameras count alike although a near one has more pixels on a point."""
    local = points @ camera.rotation.T + camera.world_to_camera[:3, 3]
    sideways = on_screen * (camera.fx, camera.fy)
    forward = -(sideways * local[:, :2]).sum(1, keepdims=True)
    return np.concatenate([sideways * local[:, 2:], forward], 1) @ camera.rotation


@lru_cache(maxsize=32)
def _blurring(side: int, sigma: float, device: torch.device) -> Tensor:
    """Returns a matrix that applies two Gaussian blurs in one: the residual's, and its adjoint."""
    places = torch.arange(side, dtype=torch.float32, device="cpu")
    offsets = places - places[:, None]
    weights = (offsets.square() / (-4 * sigma**2)).exp()
    return (weights * (weights > 1e-4) / weights.sum(1).max()).to(device)

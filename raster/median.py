"""Median depth: where a pixel's transmittance falls through a half.

A back end finds the Gaussian that takes it there, and the depth is that of its centre. The densest
point on the pixel's ray seems more exact, but trained scenes gave worse surfaces with it.
"""

import torch
from torch import Tensor

from .records import Footprints, Splats, Views
from .reference import MIN_ALPHA, PATCH


def reference_medians(footprints: Footprints, width: int, height: int) -> Tensor:
    """Defines the medians. Returns each pixel's Gaussian in the first camera, or -1, [H, W]."""
    centres, conics, opacities, depths, radii = (field[0] for field in vars(footprints).values())
    order = depths.float().argsort(stable=True)
    order = order[radii[order, 0] > 0]
    medians = torch.full((height, width), -1, dtype=torch.int32, device=order.device)
    for top in range(0, height, PATCH):
        for left in range(0, width, PATCH):
            patch = medians[top : top + PATCH, left : left + PATCH]
            middle = centres.new_tensor([left, top]) + PATCH / 2
            ids = order[((centres[order] - middle).abs() <= radii[order] + PATCH / 2).all(1)]
            ys, xs = (
                torch.arange(size, device=order.device).to(centres) + 0.5 for size in patch.shape
            )
            pixels = torch.cartesian_prod(top + ys, left + xs).flip(-1)
            dx, dy = (pixels[:, None] - centres[ids]).unbind(-1)
            xx, xy, yy = conics[ids].T
            alpha = opacities[ids] * torch.exp(-0.5 * (xx * dx * dx + yy * dy * dy) - xy * dx * dy)
            passed = (torch.cumprod(1 - alpha * (alpha >= MIN_ALPHA), 1) > 0.5).sum(1)
            patch[:] = torch.cat([ids, ids.new_tensor([-1])])[passed].view(patch.shape)
    return medians


def median_depths(splats: Splats, view: Views, medians: Tensor) -> Tensor:
    """Returns the camera z of the Gaussians `medians` [H, W], and zero where there is none."""
    forward = view.viewmats[0, 2]
    depths = splats.means @ forward[:3] + forward[3]
    return torch.cat([depths, depths.new_zeros(1)])[medians]

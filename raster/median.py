"""Median depth: where a pixel's transmittance falls through a half.

A back end finds the Gaussian that takes it there. The depth is that of the Gaussian's densest point
on the pixel's ray, so a flat Gaussian gives its plane, and not a step at its centre's depth.
"""

import torch
from torch import Tensor

from .records import Footprints, Options, Splats, Views
from .reference import MIN_ALPHA, PATCH, rotation_matrices

REACH = 3.0  # in deviations: how far the depth may lie from the Gaussian's centre


def reference_medians(footprints: Footprints, width: int, height: int) -> Tensor:
    """[H, W] int32, of the first camera: each pixel's Gaussian, or -1. The definition."""
    centres, conics, opacities, depths, radii = (field[0] for field in vars(footprints).values())
    order = depths.float().argsort(stable=True)
    order = order[radii[order, 0] > 0]
    medians = torch.full((height, width), -1, dtype=torch.int32, device=order.device)
    for top in range(0, height, PATCH):
        for left in range(0, width, PATCH):
            patch = medians[top : top + PATCH, left : left + PATCH]
            middle = centres.new_tensor([left, top]) + PATCH / 2
            ids = order[((centres[order] - middle).abs() <= radii[order] + PATCH / 2).all(1)]
            ys, xs = (torch.arange(size).to(centres) + 0.5 for size in patch.shape)
            pixels = torch.cartesian_prod(top + ys, left + xs).flip(-1)
            dx, dy = (pixels[:, None] - centres[ids]).unbind(-1)
            xx, xy, yy = conics[ids].T
            alpha = opacities[ids] * torch.exp(-0.5 * (xx * dx * dx + yy * dy * dy) - xy * dx * dy)
            passed = (torch.cumprod(1 - alpha * (alpha >= MIN_ALPHA), 1) > 0.5).sum(1)
            patch[:] = torch.cat([ids, ids.new_tensor([-1])])[passed].view(patch.shape)
    return medians


def median_depths(splats: Splats, view: Views, options: Options, medians: Tensor) -> Tensor:
    """[H, W]: camera z in the Gaussians `medians` [H, W], and zero where there is none."""
    pose, lens = view.viewmats[0], view.intrinsics[0]
    rows, columns = (medians >= 0).nonzero(as_tuple=True)
    seen, ids = medians[rows, columns].unique(return_inverse=True)
    # Each Gaussian's precision in the camera's axes, widened as the picture widens it.
    centres = splats.means[seen] @ pose[:3, :3].T + pose[:3, 3]
    axes = pose[:3, :3] @ rotation_matrices(splats.quats[seen])
    blur = max(options.eps2d, 1e-3) * (centres[:, 2:] / lens[0, 0]).square()
    variances = splats.scales[seen].square() + blur
    precision = axes * (variances.amin(1, keepdim=True) / variances)[:, None] @ axes.mT
    reach = REACH * (axes[:, 2].square() * variances).sum(1).sqrt()

    z, own = centres[:, 2][ids], precision.flatten(1).T[:, ids]
    x, y = (columns + 0.5 - lens[0, 2]) / lens[0, 0], (rows + 0.5 - lens[1, 2]) / lens[1, 1]
    pull = [own[i] * x + own[i + 1] * y + own[i + 2] for i in (0, 3, 6)]  # precision @ (x, y, 1)
    offset = pull[0] * (centres[:, 0][ids] - x * z) + pull[1] * (centres[:, 1][ids] - y * z)
    further = (offset / (pull[0] * x + pull[1] * y + pull[2])).nan_to_num_()
    depths = centres.new_zeros(medians.shape)
    limit = reach[ids]
    depths[rows, columns] = (z + further.clamp(-limit, limit)).clamp_min(options.near_plane)
    return depths

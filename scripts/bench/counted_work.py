"""Work counted rather than timed, against a plain pipeline of 16x16 tiles such as gsplat's."""

from dataclasses import dataclass

import torch

from ...raster.cuda.device import Device
from ...raster.cuda.kernel_table import Techniques
from ...raster.cuda.kernels import CudaKernels
from ...raster.native import NativeProjection
from ...raster.records import Footprints, Options
from ...raster.reference import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE
from ...splat import Camera, Gaussians

TILE, WARP = 16, 32
PLAIN_SUMS = 9  # a warp's atomic adds for a Gaussian: centre, conic, opacity and colour


@dataclass(frozen=True)
class Work:
    keys: int  # sorted
    pairs: int  # of a pixel and a Gaussian, evaluated in the forward pass
    atomic_adds: int  # of floats, in the backward pass


def counted_work(card: Device, scene: Gaussians, camera: Camera) -> tuple[Work, Work]:
    """Returns our work, counted by the kernels as they run, and the plain pipeline's on the same
    footprints."""
    kernels, device = CudaKernels(card, Techniques(count=True)), card.torch_device
    projection = NativeProjection(kernels, scene.splats(device), camera.views(device), Options())
    rows, size = projection.rows[0], (camera.height, camera.width)
    image, transmittance = card.empty(*size, 3), card.empty(*size, 1)
    view = kernels.blend(rows, projection.boxes[0], None, (image, transmittance), True)
    view.backward(
        torch.ones_like(image), torch.zeros_like(transmittance), False, card.empty(*rows.shape)
    )
    report = view.report()
    ours = Work(report.entries, report.pairs, report.atomic_adds)
    return ours, plain_work(projection.footprints, camera.width, camera.height)


def plain_work(f: Footprints, width: int, height: int) -> Work:
    """The plain pipeline has a key for each tile in a Gaussian's opacity-aware box. A warp, which
    is two rows of a tile, evaluates Gaussians until all its pixels have stopped, and makes atomic
    additions for those that any pixel blends."""
    order = f.depths[0].argsort(stable=True)
    order = order[f.radii[0, order, 0] > 0]
    centres, conics, opacities = f.means2d[0, order], f.conics[0, order], f.opacities[0, order]
    low = ((centres - f.radii[0, order]) / TILE).floor()
    high = ((centres + f.radii[0, order]) / TILE).ceil()
    steps = torch.arange(TILE).to(centres) + 0.5
    local_y, local_x = torch.cartesian_prod(steps, steps)[..., None].unbind(1)
    keys, warps = 0, torch.zeros(2, dtype=torch.int64, device=centres.device)
    for row in range(-(-height // TILE)):
        in_row = ((low[:, 1] <= row) & (row < high[:, 1])).nonzero()[:, 0]
        first, end = low[in_row, 0], high[in_row, 0]
        for column in range(-(-width // TILE)):
            ids = in_row[(first <= column) & (column < end)]
            keys += len(ids)
            x, y = local_x + column * TILE, local_y + row * TILE
            dx, dy, (xx, xy, yy) = x - centres[ids, 0], y - centres[ids, 1], conics[ids].unbind(1)
            sigma = (0.5 * (xx * dx * dx + yy * dy * dy) + xy * dx * dy).clamp_max(20)
            alpha = (opacities[ids] * (-sigma).exp()).clamp_max(MAX_ALPHA)
            hit, inside = alpha >= MIN_ALPHA, (x < width) & (y < height)
            passed = (torch.cumprod(1 - (alpha * hit).double(), 1) > MIN_TRANSMITTANCE) & inside
            reached = torch.cat([inside, passed], 1)[:, :-1]
            lanes = torch.stack([reached, passed & hit]).unflatten(1, (-1, WARP))
            warps += lanes.any(2).sum((1, 2))
    evaluating, adding = warps.tolist()
    return Work(keys, evaluating * WARP, adding * PLAIN_SUMS)

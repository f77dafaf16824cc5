"""The loss that draws Gaussians onto surfaces, in plain torch. docs/mesh.md explains its terms.

math/facing.h and math/surface.h are its fused form.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ....raster.records import Splats
from ....raster.reference import rotation_matrices
from ...camera import Camera
from ..step import SurfaceWeights

CHANNELS = 8  # the colour, then those of `surface_channels`
SCRATCH_PLANES = 5
FAINT_ALPHA, SOLID_ALPHA = 0.25, 0.75  # a pixel counts from the first, and in full from the second


def shortest_axes(scales: Tensor) -> Tensor:
    """Returns one for each Gaussian's shortest axis and zero for its others, [N, 3]."""
    return torch.nn.functional.one_hot(scales.argmin(1), 3).to(scales)


def surface_channels(splats: Splats, viewmat: Tensor) -> Tensor:
    """Returns the inverse depth, its square, and the normal away from the camera, [N, 5]."""
    rotation, shortest = viewmat[:3, :3], shortest_axes(splats.scales)
    centres = splats.means @ rotation.T + viewmat[:3, 3]
    normals = (rotation_matrices(splats.quats) * shortest[:, None]).sum(2) @ rotation.T
    normals = torch.where((normals * centres).sum(1, keepdim=True) < 0, -normals, normals)
    nearness = 1 / torch.where(centres[:, 2:] > 0, centres[:, 2:], 1)
    return torch.cat([nearness, nearness.square(), normals], 1)


def surface_loss(
    blended: Tensor, transmittance: Tensor, mask: Tensor, camera: Camera, weights: SurfaceWeights
) -> Tensor:
    """`blended` is `surface_channels` blended over zero, [H, W, 5]. The next two are [H, W]."""
    alpha = 1 - transmittance
    cover = mask * ((alpha.detach() - FAINT_ALPHA) / (SOLID_ALPHA - FAINT_ALPHA)).clamp(0, 1)
    means = blended / alpha.clamp_min(FAINT_ALPHA)[..., None]
    nearness = torch.where(alpha > FAINT_ALPHA, means[..., 0], 1)
    variance = means[..., 1] / nearness.square() - 1
    variance = variance - variance.detach().clamp_max(0)  # only rounding makes it negative
    cover = cover / (1 + variance.detach() / weights.edge**2)
    spread = (variance / weights.tolerance**2).log1p()

    found, facing = _depth_normals(nearness, camera)
    around = pad(cover, (1, 1, 1, 1))
    inside = cover * around[1:-1, :-2] * around[1:-1, 2:] * around[:-2, 1:-1] * around[2:, 1:-1]
    # A jump in depth looks like a wall seen edge on, and so counts for almost nothing.
    disagreement = facing.detach() * (1 - (means[..., 2:] * found).sum(2))
    terms = weights.spread * cover * spread + weights.normal * inside * disagreement
    return (terms + weights.solid * mask * alpha * transmittance).mean()


def scale_drift(log_scales: Tensor, pixels: Tensor, weights: SurfaceWeights) -> Tensor:
    """Returns the drift of the log scales as shares of their rate, [N, 3]. `pixels` [N, 1] is the
    size of a pixel at each Gaussian."""
    excess = (log_scales - (weights.widest * pixels).log()).clamp(0, 1)
    return -weights.flatten * shortest_axes(log_scales) - weights.shrink * excess


def _depth_normals(nearness: Tensor, camera: Camera) -> tuple[Tensor, Tensor]:
    """Returns the normal of the plane through each pixel's neighbours, and its cosine with the
    pixel's ray."""
    rows, columns = (torch.arange(size, device="cpu").to(nearness) + 0.5 for size in nearness.shape)
    slopes = (columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy
    x, y = torch.meshgrid(*slopes, indexing="xy")
    around = pad(nearness, (1, 1, 1, 1))
    tilt_x = (around[1:-1, 2:] - around[1:-1, :-2]) / nearness * (camera.fx / 2)
    tilt_y = (around[2:, 1:-1] - around[:-2, 1:-1]) / nearness * (camera.fy / 2)
    normals = normalize(torch.stack([tilt_x, tilt_y, 1 - tilt_x * x - tilt_y * y], 2), dim=2)
    rays = normalize(torch.stack([x, y, torch.ones_like(x)], 2), dim=2)
    return normals, (normals * rays).sum(2)

"""gsplat's own CUDA kernels as a back end: a second opinion, and the benchmark's peer."""

import importlib
from typing import Any

import torch
from torch import Tensor

from .cuda.loading import require_gpu
from .records import (
    AbsgradSink,
    BackendUnavailableError,
    Blended,
    Footprints,
    Options,
    Splats,
    Views,
)

TILE = 16


def load_gsplat() -> Any:
    """Returns the module, with its kernels built. Raises BackendUnavailableError."""
    require_gpu("gsplat")
    try:
        built = importlib.import_module("gsplat.cuda._backend")._C
    except ImportError as error:
        raise BackendUnavailableError("gsplat", f"{error}; run `pip install gsplat`") from error
    except (OSError, RuntimeError) as error:
        raise BackendUnavailableError("gsplat", f"it failed to build: {error}") from error
    if built is None:
        raise BackendUnavailableError("gsplat", "it needs a CUDA toolkit to build its kernels")
    return importlib.import_module("gsplat")


class GsplatProjection:
    def __init__(
        self, gsplat: Any, device: torch.device, splats: Splats, views: Views, options: Options
    ) -> None:
        self._gsplat, self._views = gsplat, views
        inputs = splats.means, splats.quats, splats.scales, splats.opacities, splats.colors
        means, quats, scales, opacities, colors, viewmats, intrinsics = (
            tensor.to(device, torch.float32)
            for tensor in (*inputs, views.viewmats, views.intrinsics)
        )
        radii, means2d, depths, conics, compensations = gsplat.fully_fused_projection(
            *(means, None, quats, scales, viewmats, intrinsics, views.width, views.height),
            eps2d=options.eps2d,
            near_plane=options.near_plane,
            far_plane=options.far_plane,
            calc_compensations=options.antialiased,
            opacities=opacities,
        )
        visible = (radii > 0).all(-1)
        opacities = opacities * compensations if options.antialiased else opacities
        # gsplat leaves the hidden Gaussians' values unwritten.
        means2d, conics = (tensor.where(visible[..., None], 0) for tensor in (means2d, conics))
        opacities, depths = (tensor.where(visible, 0) for tensor in (opacities, depths))
        self.footprints = Footprints(means2d, conics, opacities, depths, radii)
        colors = colors.expand(len(viewmats), *colors.shape[1:])
        if splats.sh_degree is not None:
            directions = means - torch.linalg.inv(viewmats)[:, None, :3, 3]
            shaded = gsplat.spherical_harmonics(splats.sh_degree, directions, colors, masks=visible)
            colors = (shaded + 0.5).clamp_min(0)
        self._colors = torch.cat([colors, depths[..., None]], -1) if options.depth else colors

    def blend(
        self, means2d: Tensor, backgrounds: Tensor | None, on_absgrad: AbsgradSink | None
    ) -> Blended:
        gsplat, f, views = self._gsplat, self.footprints, self._views
        columns, rows = -(-views.width // TILE), -(-views.height // TILE)
        _, keys, gaussians = gsplat.isect_tiles(f.means2d, f.radii, f.depths, TILE, columns, rows)
        offsets = gsplat.isect_offset_encode(keys, len(f.means2d), columns, rows)
        # gsplat hangs the absolute gradient on the tensor that it was given, during its backward.
        before = means2d.to(f.means2d).clone()
        centres = before.clone()
        if on_absgrad and before.requires_grad:
            before.register_hook(lambda _: on_absgrad(vars(centres)["absgrad"]))
        color, alpha = gsplat.rasterize_to_pixels(
            *(centres, f.conics, self._colors, f.opacities, views.width, views.height),
            *(TILE, offsets, gaussians),
            backgrounds=None if backgrounds is None else backgrounds.to(centres),
            absgrad=on_absgrad is not None,
        )
        return Blended(color, 1 - alpha)

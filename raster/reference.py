"""The picture's definition, in plain float64 torch. Every other back end is tested against it."""

import math

import torch
from torch import Tensor

from .records import AbsgradSink, Blended, Footprints, Options, Splats, Views

MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
JACOBIAN_MARGIN = 0.15
PATCH = 16  # pixels blended at once: it bounds memory, and does not show in the picture


def rotation_matrices(quats: Tensor) -> Tensor:
    """Turns quaternions [N, 4], as wxyz, into matrices [N, 3, 3] from local to world."""
    w, x, y, z = (quats / quats.norm(dim=-1, keepdim=True)).unbind(-1)
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return torch.stack([torch.stack(row, -1) for row in rows], -2)


def sh_basis(directions: Tensor, degree: int) -> Tensor:
    """Returns the real spherical harmonics of unit vectors [N, 3], as [N, (degree + 1)^2]."""
    x, y, z = directions.unbind(-1)
    cos, sin = [torch.ones_like(x)], [torch.zeros_like(x)]  # (x + iy)^m
    harmonics: dict[int, Tensor] = {}
    for m in range(degree + 1):
        # The associated Legendre functions of order m, by their recurrence in the degree.
        previous, legendre = 0.0, torch.full_like(z, (-1) ** m * math.prod(range(1, 2 * m, 2)))
        for n in range(m, degree + 1):
            norm = (2 * n + 1) / (4 * math.pi) * math.factorial(n - m) / math.factorial(n + m)
            polar = legendre * math.sqrt(norm * (2 if m else 1))
            harmonics[n * n + n - m] = polar * sin[m]
            harmonics[n * n + n + m] = polar * cos[m]
            following = ((2 * n + 1) * z * legendre - (n + m) * previous) / (n - m + 1)
            previous, legendre = legendre, following
        cos.append(x * cos[m] - y * sin[m])
        sin.append(x * sin[m] + y * cos[m])
    return torch.stack([harmonics[k] for k in sorted(harmonics)], -1)


def _project(
    splats: Splats, chosen: Tensor, views: Views, camera: int, options: Options
) -> tuple[list[Tensor], Tensor]:
    """Returns the fields of `Footprints` for some Gaussians in one camera, and which are
    visible."""
    view, intrinsics = views.viewmats[camera].double(), views.intrinsics[camera].detach().double()
    focal, centre = intrinsics.diagonal()[:2], intrinsics[:2, 2]
    size = intrinsics.new_tensor([views.width, views.height])

    local = splats.means[chosen].double() @ view[:3, :3].T + view[:3, 3]
    depths = local[:, 2]
    slopes = local[:, :2] / depths[:, None]
    means2d = slopes * focal + centre

    margin = JACOBIAN_MARGIN * size
    clamped = slopes.clamp(-(centre + margin) / focal, (size - centre + margin) / focal)
    identity = torch.eye(2, dtype=view.dtype, device=view.device)
    jacobians = torch.cat([identity.expand(len(local), 2, 2), -clamped[..., None]], -1)
    jacobians = jacobians * (focal / depths[:, None])[..., None]
    axes = rotation_matrices(splats.quats[chosen].double()) * splats.scales[chosen, None].double()
    spread = jacobians @ view[:3, :3] @ axes
    covariances = spread @ spread.mT + options.eps2d * identity
    xx, xy, yy = covariances[:, 0, 0], covariances[:, 0, 1], covariances[:, 1, 1]
    determinants = xx * yy - xy * xy
    conics = torch.stack([yy, -xy, xx], -1) / determinants[:, None]

    opacities = splats.opacities[chosen].double()
    if options.antialiased:
        root_before = torch.linalg.cross(spread[:, 0], spread[:, 1]).norm(dim=-1)
        opacities = opacities * root_before / determinants.sqrt()

    # Beyond these radii, alpha is below MIN_ALPHA.
    rim = 2 * (opacities / MIN_ALPHA).log()
    radii = (rim[:, None] * torch.stack([xx, yy], -1)).sqrt().ceil().detach()
    visible = (depths >= options.near_plane) & (depths <= options.far_plane) & (determinants > 0)
    visible &= ((means2d + radii > 0) & (means2d - radii < size) & radii.isfinite()).all(-1)
    return [means2d, conics, opacities, depths, radii], visible


def _shade(splats: Splats, chosen: Tensor, views: Views, camera: int) -> Tensor:
    colors = splats.colors[camera % len(splats.colors), chosen].double()
    if splats.sh_degree is None:
        return colors
    position = torch.linalg.inv(views.viewmats[camera].double())[:3, 3]
    offsets = splats.means[chosen].double() - position
    basis = sh_basis(offsets / offsets.norm(dim=-1, keepdim=True), splats.sh_degree)
    return ((basis[..., None] * colors[:, : basis.shape[1]]).sum(1) + 0.5).clamp_min(0)


def _blend(offsets: Tensor, conics: Tensor, opacities: Tensor, colors: Tensor) -> Tensor:
    """Takes the offsets [P, G, 2] of pixels from Gaussians in depth order. Returns [P, D + 1]: the
    colour, then the transmittance."""
    dx, dy = offsets.unbind(-1)
    sigma = 0.5 * (conics[:, 0] * dx * dx + conics[:, 2] * dy * dy) + conics[:, 1] * dx * dy
    alpha = (opacities * torch.exp(-sigma)).clamp_max(MAX_ALPHA)
    alpha = alpha * (alpha >= MIN_ALPHA)
    alpha = alpha * (torch.cumprod(1 - alpha.detach(), 1) > MIN_TRANSMITTANCE)
    transmittance = torch.cumprod(torch.nn.functional.pad(1 - alpha, (1, 0), value=1), 1)
    return torch.cat([(alpha * transmittance[:, :-1]) @ colors, transmittance[:, -1:]], -1)


class ReferenceProjection:
    def __init__(self, splats: Splats, views: Views, options: Options) -> None:
        self._views = views
        everyone = torch.arange(len(splats.means), device=splats.means.device)
        cameras = []
        for camera in range(len(views.viewmats)):
            # Hidden Gaussians stay out of the graph, where 0 * NaN would spoil their gradients.
            with torch.no_grad():
                chosen = everyone[_project(splats, everyone, views, camera, options)[1]]
            fields = _project(splats, chosen, views, camera, options)[0]
            fields.append(_shade(splats, chosen, views, camera))
            cameras.append(
                [f.new_zeros(len(everyone), *f.shape[1:]).index_copy(0, chosen, f) for f in fields]
            )
        means2d, conics, opacities, depths, radii, colors = (
            torch.stack(field) for field in zip(*cameras, strict=True)
        )
        radii = radii.clamp_max(2**30).int()
        self.footprints = Footprints(means2d, conics, opacities, depths, radii)
        self._colors = torch.cat([colors, depths[..., None]], -1) if options.depth else colors

    def blend(
        self, means2d: Tensor, backgrounds: Tensor | None, on_absgrad: AbsgradSink | None
    ) -> Blended:
        absgrad = None
        if on_absgrad and means2d.requires_grad:
            absgrad, means2d = torch.zeros_like(means2d), means2d.clone()

            def deliver(_: Tensor) -> None:
                on_absgrad(absgrad.clone())
                absgrad.zero_()

            means2d.register_hook(deliver)
        layers = torch.stack([self._draw(c, means2d[c], absgrad) for c in range(len(means2d))])
        color, transmittance = layers[..., :-1], layers[..., -1:]
        if backgrounds is not None:
            color = color + transmittance * backgrounds[:, None, None]
        return Blended(color, transmittance)

    def _draw(self, camera: int, means2d: Tensor, absgrad: Tensor | None) -> Tensor:
        f, colors = self.footprints, self._colors[camera]
        conics, opacities = f.conics[camera], f.opacities[camera]
        low, high = means2d.detach() - f.radii[camera], means2d.detach() + f.radii[camera]
        order = f.depths[camera].float().argsort(stable=True)  # gsplat's keys are float32 too
        order = order[f.radii[camera, order, 0] > 0]

        def reaching(ids: Tensor, centres: Tensor, axis: int) -> Tensor:
            return ids[(high[ids, axis] >= centres[0]) & (low[ids, axis] <= centres[-1])]

        def patch(ids: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
            offsets = torch.cartesian_prod(ys, xs).flip(-1)[:, None] - means2d[ids]
            if absgrad is not None:

                def add_absolute(gradient: Tensor, sums: Tensor = absgrad[camera]) -> None:
                    sums[ids] += gradient.abs().sum(0)

                offsets.register_hook(add_absolute)
            blended = _blend(offsets, conics[ids], opacities[ids], colors[ids])
            return blended.view(len(ys), len(xs), -1)

        like = {"dtype": means2d.dtype, "device": means2d.device}
        columns = (torch.arange(self._views.width, **like) + 0.5).split(PATCH)
        strips = []
        for ys in (torch.arange(self._views.height, **like) + 0.5).split(PATCH):
            ids = reaching(order, ys, 1)
            strips.append(torch.cat([patch(reaching(ids, xs, 0), xs, ys) for xs in columns], 1))
        return torch.cat(strips)

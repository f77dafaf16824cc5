"""The reference against finite differences, gsplat, and the rules themselves."""

import math

import pytest
import torch
from gsplat.cuda import _torch_impl as gsplat_torch
from safetensors.torch import load_file

from tilesplat.raster import rasterization
from tilesplat.raster.reference import sh_basis

from support.scenes import balls, call_arguments, front_view

BOTH = pytest.mark.parametrize("backend", ["reference", "cpu"])


@pytest.mark.parametrize("rasterize_mode", ["classic", "antialiased"])
def test_gradients_match_finite_differences(rasterize_mode):
    arguments = call_arguments(count=12, size=(19, 13), cameras=2, sh_degree=2, seed=3)
    arguments["scales"] *= 4
    arguments["backgrounds"] = torch.tensor([[0.1, 0.5, 0.9], [0.3, 0.2, 0.1]])
    names = ["means", "quats", "scales", "opacities", "colors", "viewmats", "backgrounds"]
    modes = {"render_mode": "RGB+ED", "rasterize_mode": rasterize_mode, "backend": "reference"}

    def draw(*inputs):
        return rasterization(**{**arguments, **dict(zip(names, inputs, strict=True))}, **modes)[:2]

    inputs = [arguments[name].double().requires_grad_() for name in names]
    assert draw(*inputs)[1].mean() > 0.1
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(draw, inputs, eps=1e-7, atol=1e-6, rtol=1e-5, fast_mode=True)


@BOTH
@pytest.mark.parametrize("case", ["tiny_case", "basic_case"])
def test_matches_the_saved_output_of_gsplat(data, case, backend):
    saved = load_file(data / "reference" / f"{case}.safetensors")
    names = ["means", "quats", "scales", "opacities", "coeffs"]
    means, quats, scales, opacities, sh = (saved[name].requires_grad_() for name in names)
    viewmat = torch.eye(4)
    viewmat[:3, 3] = -torch.tensor([0.123, 0.456, -8])
    lens = torch.tensor([[61.5, 0, 61.5], [0, 61.5, 41], [0, 0, 1]])
    geometry = means, quats, scales.exp(), opacities.sigmoid()
    camera = viewmat[None], lens[None], 123, 82

    def draw(colors, sh_degree):
        image, alpha, meta = rasterization(
            *geometry, colors, *camera, sh_degree=sh_degree, backend=backend
        )
        return torch.cat([image, alpha], -1)[0], meta

    picture, meta = draw(sh, 3)
    torch.testing.assert_close(picture, saved["out_img"], atol=2e-5, rtol=0)
    for ours, theirs in ("means2d", "xys"), ("conics", "conics"), ("depths", "depths"):
        torch.testing.assert_close(meta[ours][0], saved[theirs], atol=1e-5, rtol=1e-4)
    meta["means2d"].retain_grad()
    picture.backward(saved["v_out_img"], retain_graph=True)
    found = {name: saved[name].grad.clone() for name in names} | {"xy": meta["means2d"].grad[0]}

    # The saved gradient of the means holds the viewing direction constant.
    directions = torch.nn.functional.normalize(means.detach() + viewmat[:3, 3])
    colors = ((sh_basis(directions, 3)[..., None] * sh).sum(1) + 0.5).clamp_min(0)
    found["means"] = torch.autograd.grad(draw(colors, None)[0], means, saved["v_out_img"])[0]
    for name, gradient in found.items():
        expected = saved[f"v_{name}"]
        assert (gradient - expected).norm() < 1e-3 * expected.norm(), name


def test_harmonics_match_gsplat_up_to_degree_four():
    generator = torch.Generator().manual_seed(0)
    directions = torch.nn.functional.normalize(torch.randn(50, 3, generator=generator).double())
    expected = gsplat_torch._eval_sh_bases_fast(25, directions)
    torch.testing.assert_close(sh_basis(directions, 4), expected)


@BOTH
def test_projection_matches_gsplat_with_an_off_centre_lens(backend):
    a = call_arguments(cameras=2)
    meta = rasterization(**a, rasterize_mode="antialiased", backend=backend)[2]
    covariances = gsplat_torch._quat_scale_to_covar_preci(a["quats"].double(), a["scales"].double())
    cameras = a["viewmats"].double(), a["Ks"].double(), a["width"], a["height"]
    _, means2d, depths, conics, compensations = gsplat_torch._fully_fused_projection(
        a["means"].double(), covariances[0], *cameras, calc_compensations=True
    )
    visible = meta["radii"][..., 0] > 0
    assert 100 < visible.sum() < visible.numel()
    expected = {"means2d": means2d, "depths": depths, "conics": conics}
    for name, values in {**expected, "opacities": a["opacities"] * compensations}.items():
        torch.testing.assert_close(
            meta[name][visible], values[visible].float(), atol=1e-4, rtol=1e-4
        )


def centre_pixel(splats, backend, **options):
    views = front_view(5, 5)
    gaussians = splats.means, splats.quats, splats.scales, splats.opacities, splats.colors[0]
    lens = views.viewmats, views.intrinsics, 5, 5
    image, alpha, _ = rasterization(*gaussians, *lens, backend=backend, **options)
    return image[0, 2, 2].tolist(), alpha[0, 2, 2].item()


@BOTH
@pytest.mark.parametrize(("opacity", "alpha"), [(1.0, 0.999), (0.004, 0.004), (0.0039, 0)])
def test_alpha_is_capped_and_faint_gaussians_are_skipped(backend, opacity, alpha):
    assert centre_pixel(balls([0, 0, 2], 1.0, opacity), backend)[1] == pytest.approx(
        alpha, abs=1e-6
    )


@BOTH
def test_a_pixel_stops_before_the_gaussian_that_would_exhaust_it(backend):
    means = [[0, 0, 1], [0, 0, 2], [0, 0, 3]]
    splats = balls(means, 1.0, [0.99, 0.995, 0.5], torch.eye(3).tolist())
    color, alpha = centre_pixel(splats, backend)
    assert color == pytest.approx([0.99, 0, 0], abs=1e-5)
    assert alpha == pytest.approx(0.99, abs=1e-5)


@BOTH
def test_equal_depths_blend_in_index_order(backend):
    splats = balls([[0, 0, 2]] * 3, 1.0, 0.5, torch.eye(3).tolist())
    assert centre_pixel(splats, backend)[0] == pytest.approx([0.5, 0.25, 0.125], abs=1e-5)


@BOTH
def test_depth_modes_and_planes(backend):
    splats = balls([[0, 0, 2], [0, 0, 4], [0, 0, 0.5], [0, 0, 9]], 1.0, 0.5)
    planes = {"near_plane": 1.0, "far_plane": 8.0}
    for mode, depth in ("D", 2.0), ("ED", 2 / 0.75), ("RGB+D", 2.0), ("RGB+ED", 2 / 0.75):
        color, _ = centre_pixel(splats, backend, render_mode=mode, **planes)
        assert len(color) == (4 if "RGB" in mode else 1)
        assert math.isclose(color[-1], depth, rel_tol=1e-5)

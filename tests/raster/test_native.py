"""Every instruction set, and the CUDA kernels, against the reference."""

import functools
import math
from dataclasses import replace

import pytest
import torch

from tilesplat.codec import read_scene
from tilesplat.raster.backends import NativeRasterizer
from tilesplat.raster.cpu.machine import instruction_sets
from tilesplat.raster.cuda.kernels import CudaKernels
from tilesplat.raster.records import Options
from tilesplat.raster.reference import ReferenceProjection
from tilesplat.raster.selfcheck import agreement, draw_and_differentiate, random_scene, self_check

from support.cards import CARDS, USABLE_CARDS, make_card
from support.scenes import balls, cpu_backend, front_view, view_of


@pytest.fixture(params=["cpu", *CARDS])
def backends(request):
    if request.param == "cpu":
        return {simd: cpu_backend(simd) for simd in instruction_sets()}
    return {request.param: NativeRasterizer(CudaKernels(make_card(request.param)))}


def assert_all_agree(backends, splats, views, options=None):
    options = options or Options()
    expected = draw_and_differentiate(ReferenceProjection, splats, views, options)
    for name, backend in backends.items():
        result = agreement(draw_and_differentiate(backend, splats, views, options), expected)
        assert result.passed, (name, result)
    return expected[0]


@pytest.mark.parametrize("seed", range(10))
def test_random_scenes_at_odd_sizes_in_every_mode(backends, seed):
    size = 1 + seed * 37 % 97, 3 + seed * 23 % 71
    scene = random_scene(150 + 31 * seed, size, 1 + seed % 3, sh_degree=seed % 5, seed=seed)
    eps2d = (0.3, 0.1, 0.0)[seed % 3]
    assert_all_agree(
        backends, *scene, Options(eps2d=eps2d, antialiased=seed % 2 == 1, depth=seed % 4 < 2)
    )


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 7, 8, 40])
def test_any_number_of_channels_with_colours_per_camera(backends, channels):
    splats, views = random_scene(cameras=2)
    colors = torch.rand(2, 300, channels, generator=torch.Generator().manual_seed(0))
    assert_all_agree(backends, replace(splats, colors=colors, sh_degree=None), views)


def test_depth_alone(backends):
    splats, views = random_scene()
    no_colors = replace(splats, colors=torch.zeros(1, 300, 0), sh_degree=None)
    assert_all_agree(backends, no_colors, views, Options(depth=True))


def test_a_lower_degree_ignores_the_higher_coefficients(backends):
    splats, views = random_scene(sh_degree=3)
    assert_all_agree(backends, replace(splats, sh_degree=1), views)


@pytest.mark.parametrize("means", [[], [[0, 0, -3]]], ids=["no Gaussians", "all behind"])
def test_an_empty_view_shows_the_background(backends, means):
    layers = assert_all_agree(backends, balls(means, 0.5, 0.9), front_view())
    assert (layers[..., -1] == 1).all()


def test_one_gaussian_that_covers_the_screen(backends):
    layers = assert_all_agree(backends, balls([0.3, 0.1, 2], 5.0, 0.9), front_view(131, 97))
    assert layers[..., -1].max() < 0.2


@pytest.mark.parametrize("opacity", [0.01, 0.6], ids=["all show", "most are hidden"])
@pytest.mark.parametrize("depth_spread", [0.0, 1.0], ids=["equal depths", "any depths"])
def test_thousands_of_gaussians_in_one_tile(backends, opacity, depth_spread):
    means = torch.rand(9000, 3, generator=torch.Generator().manual_seed(0))
    means = means * torch.tensor([0.8, 0.8, depth_spread]) + torch.tensor([-0.9, -0.7, 2])
    assert_all_agree(backends, balls(means, 0.03, opacity), front_view())


def test_long_thin_gaussians_centred_far_off_screen_are_drawn_accurately(backends):
    splats = balls([[-50, -50, 2], [80, -80, 3]], 1.0, 0.9)
    turns = torch.tensor([math.pi / 8, -math.pi / 8])
    quats = torch.stack([turns.cos(), 0 * turns, 0 * turns, turns.sin()], 1)
    needles = replace(splats, quats=quats, scales=torch.tensor([[90, 0.02, 0.01]]).repeat(2, 1))
    scene = needles, front_view(90, 70), Options()
    expected = draw_and_differentiate(ReferenceProjection, *scene)
    assert expected[0][..., -1].min() < 0.5
    for backend in backends.values():
        assert agreement(draw_and_differentiate(backend, *scene), expected).psnr > 80


@pytest.mark.parametrize("principal_point", [(10.0, 40.0), (-30.0, 90.0)])
def test_a_principal_point_near_or_past_the_edge(backends, principal_point):
    splats, views = random_scene()
    views.intrinsics[0, :2, 2] = torch.tensor(principal_point)
    assert_all_agree(backends, splats, views)


@pytest.mark.parametrize("field", ["means", "quats", "scales", "opacities"])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_broken_gaussian_is_left_out_and_harms_no_other(backends, field, value):
    splats, views = random_scene()
    broken = getattr(splats, field).clone()
    broken[::7] = value
    assert_all_agree(backends, replace(splats, **{field: broken}), views)


@pytest.mark.parametrize("antialiased", [False, True])
def test_flat_and_point_gaussians(backends, antialiased):
    splats, views = random_scene()
    splats.scales[::2, 2] = 0
    splats.scales[::5] = 0
    splats.quats[::11] = 0
    assert_all_agree(backends, splats, views, Options(antialiased=antialiased))


@pytest.mark.parametrize(
    ("name", "size", "distance"),
    [
        ("inria_sh3.ply", (131, 97), 0.7),
        ("playbot_small.ply", (243, 181), 2.0),
        ("biker.compressed.ply", (159, 211), 2.0),
        ("guitar.compressed.ply", (201, 167), 1.5),
    ],
)
def test_real_scenes(data, name, size, distance):
    """On all back ends at once, because the reference takes most of the time."""
    backends = {simd: cpu_backend(simd) for simd in instruction_sets()}
    backends |= {card: NativeRasterizer(CudaKernels(make_card(card))) for card in USABLE_CARDS}
    g = read_scene(data / "scenes" / name)
    g = g.select(torch.arange(0, len(g), math.ceil(len(g) / 50_000)))
    layers = assert_all_agree(backends, g.splats(), view_of(g.means, *size, distance))
    assert layers[..., -1].mean() < 0.95


def test_the_self_check_fails_a_back_end_that_is_slightly_wrong(backends):
    def too_blurred(backend, splats, views, options):
        return backend(splats, views, replace(options, eps2d=0.32))

    for backend in backends.values():
        assert self_check(backend).passed
        assert not self_check(functools.partial(too_blurred, backend)).passed

"""Median depth: the reference against whole pictures, and every back end against the reference."""

import math
from dataclasses import replace

import pytest
import torch

from tilesplat.raster.backends import NativeRasterizer, render
from tilesplat.raster.cpu.kernels import CpuKernels
from tilesplat.raster.cpu.machine import instruction_sets, make_machine
from tilesplat.raster.cuda.kernels import CudaKernels
from tilesplat.raster.median import median_depths
from tilesplat.raster.records import Options
from tilesplat.raster.reference import ReferenceProjection
from tilesplat.raster.selfcheck import random_scene
from tilesplat.splat.backends.registry import get_backend

from support.cards import CARDS, make_card
from support.scenes import balls, front_view

REFERENCE = get_backend("reference")


@pytest.fixture(params=["cpu", *CARDS])
def rasterizers(request):
    if request.param == "cpu":
        return [NativeRasterizer(CpuKernels(make_machine(simd))) for simd in instruction_sets()]
    return [NativeRasterizer(CudaKernels(make_card(request.param)))]


def medians_of(rasterizer, splats, view, options):
    def moved(record):
        device = rasterizer.kernels.device
        return replace(
            record, **{k: v.to(device) for k, v in vars(record).items() if hasattr(v, "to")}
        )

    return rasterizer.medians(moved(splats), moved(view), options).cpu()


def test_the_median_is_the_gaussian_whose_share_of_the_picture_passes_a_half():
    splats, view = random_scene(90, (37, 21), 1, seed=3)
    apart = replace(splats, colors=torch.eye(90)[None], sh_degree=None)
    shares = render(apart, view, Options(), torch.zeros(1, 90), ReferenceProjection).color[0]
    depths = ReferenceProjection(apart, view, Options()).footprints.depths[0]
    order = depths.argsort()
    passed = shares[..., order].cumsum(-1) >= 0.5
    expected = torch.where(passed.any(-1), order[passed.int().argmax(-1)], -1)
    assert 0.05 < (expected >= 0).float().mean() < 1
    assert torch.equal(REFERENCE.medians(splats, view, Options()).long(), expected)
    found = median_depths(splats, view, expected).double()
    assert torch.allclose(found, depths[expected] * (expected >= 0), rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_every_back_end_finds_the_reference_s_gaussians(rasterizers, seed):
    splats, view = random_scene(300, (33 + 19 * seed, 47 - 13 * seed), 1, seed=seed)
    options = Options(antialiased=seed == 1)
    expected = REFERENCE.medians(splats, view, options)
    assert len(expected.unique()) > 10
    for rasterizer in rasterizers:
        assert (medians_of(rasterizer, splats, view, options) != expected).sum() <= 2  # at a half


def test_a_median_behind_several_batches_of_haze_is_found(rasterizers):
    means = torch.nn.functional.pad(2 + torch.arange(2600)[:, None] * 1e-4, (2, 0))
    means[:2500, 0] = -0.85  # in the same macro-tile, and clear of its right side
    scales, opacities = torch.full((2600,), 0.02), torch.full((2600,), 0.3)
    scales[2500:], opacities[2500:] = 300, 0.01
    scene = balls(means, scales, opacities), front_view(16, 8), Options()
    for rasterizer in rasterizers:
        medians = medians_of(rasterizer, *scene)
        assert (medians[:, 8:] == 2500 + math.floor(math.log(0.5, 0.99))).all()
        assert medians[4, 1] < 10

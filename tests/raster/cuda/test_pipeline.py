"""What is particular to the CUDA pipeline. test_native.py compares it with the reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tilesplat.raster import rows as layout
from tilesplat.raster.backends import NativeRasterizer, render
from tilesplat.raster.cuda import frame as frame_module
from tilesplat.raster.cuda.checks import PICTURE_TOLERANCE
from tilesplat.raster.cuda.frame import Capacity, Frame, Report
from tilesplat.raster.cuda.kernel_table import Techniques
from tilesplat.raster.cuda.kernels import CudaKernels
from tilesplat.raster.cuda.recording import Recording
from tilesplat.raster.records import Options
from tilesplat.raster.selfcheck import agreement, compare, draw_and_differentiate, random_scene

from support.scenes import balls, cpu_backend, front_view


def crowd(count, opacity, scale=0.05):
    """All in one macro-tile."""
    means = torch.rand(count, 3, generator=torch.Generator().manual_seed(0))
    means = means * torch.tensor([1.0, 0.6, 1]) + torch.tensor([-0.9, -0.6, 2])
    return balls(means, scale, opacity), front_view()


def blended(kernels, splats, views):
    projection = NativeRasterizer(kernels)(splats, views, Options())
    image, transmittance = (kernels.card.empty(views.height, views.width, d) for d in (3, 1))
    rows, reach = projection.rows[0], projection.boxes[0]
    return image, kernels.blend(rows, reach, None, (image, transmittance), False)


def blend(kernels, splats, views):
    image, view = blended(kernels, splats, views)
    return image.cpu(), view.report()


@pytest.mark.parametrize("head_budget", [1, 200])
@pytest.mark.parametrize("opacity", [0.005, 0.05, 0.3, 0.95])
def test_composing_independent_batches_is_exact_wherever_pixels_stop(card, head_budget, opacity):
    kernels = CudaKernels(card, Techniques(head_budget=head_budget))
    result = compare(NativeRasterizer(kernels), *crowd(7000, opacity), Options(depth=True))
    assert result.passed, result
    assert result.psnr > 85  # a stop one Gaussian late would still pass 60 dB
    assert blend(kernels, *crowd(7000, opacity))[1].units >= 6


def test_a_stop_in_a_later_batch_leaves_out_that_gaussian_and_all_behind_it(card):
    depths = 2 + torch.arange(4000) * 1e-4
    opacities = torch.full((4000,), 0.0001)  # never drawn, and never binned
    opacities[:1500], opacities[2500], opacities[2501:] = 0.004, 0.999, 0.01
    colors = [[0.0, 0, 0]] * 2500 + [[1e4, 1e4, 1e4]] * 1500
    splats = balls(torch.nn.functional.pad(depths[:, None], (2, 0)), 300.0, opacities, colors)
    image, report = blend(CudaKernels(card, Techniques(head_budget=1)), splats, front_view(16, 16))
    assert report.units == 4 * 2  # in each fine tile, after its head
    assert not image.any()


@pytest.mark.parametrize("head_budget", [1024, 0])
def test_hidden_batches_are_not_blended(card, head_budget):
    kernels = CudaKernels(card, Techniques(head_budget=head_budget, count=True))
    report = blend(kernels, *crowd(20_000, 0.9, scale=9.0))[1]
    assert report.batches == 20
    assert report.pairs <= 8 * 40 * 32  # eight Gaussians, in every pixel


@pytest.mark.parametrize("most_spares", [0, 5, frame_module.MOST_SPARES])
@pytest.mark.parametrize("head_budget", [1, 1024])
def test_gradients_do_not_depend_on_how_lists_are_cut_into_segments(
    card, monkeypatch, head_budget, most_spares
):
    monkeypatch.setattr(frame_module, "MOST_SPARES", most_spares)
    kernels = CudaKernels(card, Techniques(head_budget=head_budget))
    result = compare(NativeRasterizer(kernels), *crowd(4000, 0.02), Options())
    assert result.passed, result


@pytest.mark.parametrize("seed", range(4))
def test_lists_with_long_gaps_and_dense_runs_are_read_whole_and_in_order(card, seed):
    """Each run of depths lies over one fine tile, so the others' lists have a gap there."""
    random = np.random.default_rng(seed)
    runs = random.choice([1, 2, 7, 8, 9, 31, 32, 33, 255, 257, 1100], 16)
    pixels = np.repeat(random.integers(0, 3, len(runs)) * 8 - 8.0, runs)
    views, depths = front_view(24, 8), np.linspace(2, 2.5, len(pixels))
    across = pixels * depths / views.intrinsics[0, 0, 0].item()
    means = torch.tensor(np.stack([across, 0 * across, depths], 1), dtype=torch.float32)
    splats = balls(means, 0.01, 0.01, random.random((len(pixels), 3)).tolist())
    result = compare(NativeRasterizer(CudaKernels(card)), splats, views, Options())
    assert result.passed, result
    assert result.psnr > 100


@pytest.mark.parametrize("count", [1, 7, 8, 9, 1023, 1024, 1025, 2049, 4096, 4097, 9217])
def test_a_tile_of_any_size_is_sorted_with_ties_in_index_order(card, count):
    random = np.random.default_rng(count)
    depths = torch.tensor(random.integers(0, count // 3 + 1, count) * 1e-3 + 2, dtype=torch.float32)
    splats = balls(torch.nn.functional.pad(depths[:, None], (2, 0)), 0.01, 0.5)
    view = blended(CudaKernels(card), splats, front_view(8, 8))[1]
    keys = view.words(view.recorded.frame.tiles.keys)
    assert keys[: 2 * count : 2].cpu().equal(depths.argsort(stable=True).int())


DEPTHS = {
    "all equal": lambda random, count: np.full(count, 2.0),
    "a wall and outliers": lambda random, count: np.where(
        random.random(count) < 0.002, 1e9, 2 + 1e-6 * random.random(count)
    ),
    "clusters within clusters": lambda random, count: 1 + 2 ** random.uniform(-24, 24, count),
}


@pytest.mark.parametrize("depths", DEPTHS)
def test_tiles_that_share_a_block_are_sorted_however_their_depths_lie(card, depths):
    random, sizes = np.random.default_rng(0), [5, 2100, 0, 1024, 300, 1500, 4500, 1, 1025, 257]
    tile_of = random.permutation(np.repeat(range(len(sizes)), sizes))
    count, kernels = len(tile_of), CudaKernels(card, first_capacity=Capacity(1 << 14, 3))
    depth = DEPTHS[depths](random, count).astype(np.float32)
    rows = card.empty(count, layout.row_floats(3)).zero_()
    rows[:, layout.CENTRE], rows[:, layout.SHAPE] = -100, 1  # so there is nothing to blend
    boxes = np.stack([*np.ones((2, count)), 64 * tile_of + 4, np.full(count, 4), depth])
    pictures = card.empty(8, 64 * len(sizes), 3), card.empty(8, 64 * len(sizes), 1)
    view = kernels.blend(rows, card.upload(boxes.astype(np.float32)), None, pictures, False)
    buffers = view.recorded.frame.tiles
    keys, tiles = (view.words(b).cpu().numpy() for b in (buffers.keys, buffers.tiles))
    for tile, (first, size, _) in enumerate(tiles.reshape(len(sizes), 3)):
        (own,) = np.nonzero(tile_of == tile)
        assert keys[::2][first:][:size].tolist() == own[depth[own].argsort(kind="stable")].tolist()


@pytest.mark.parametrize(("sh_degree", "offset"), [(1, 0), (2, 0), (3, 1)])
def test_harmonics_may_be_unaligned_or_more_than_are_used(card, sh_degree, offset):
    splats, views = random_scene(150, (40, 24), sh_degree=3)
    memory = card.empty(splats.colors.numel() + offset)
    colors = memory[offset:].view(splats.colors.shape).copy_(splats.colors)
    splats = replace(splats, sh_degree=sh_degree)
    image = blend(CudaKernels(card), replace(splats, colors=colors), views)[0]
    expected = render(splats, views, Options(), None, cpu_backend()).color[0]
    assert (image - expected).norm() < PICTURE_TOLERANCE * expected.norm()


@pytest.mark.parametrize("capacity", [Capacity(10, 5), Capacity(10**5, 0)], ids=str)
def test_buffers_grow_when_a_view_overflows_them(card, capacity):
    expected = blend(CudaKernels(card), *crowd(3000, 0.1))[0]
    image, view = blended(CudaKernels(card, first_capacity=capacity), *crowd(3000, 0.1))
    assert image.cpu().equal(expected)
    assert 3000 <= view.recorded.frame.capacity.entries < 5000
    assert view.recorded.frame.capacity.merge_passes == 2


def test_counts_past_two_to_the_31_are_summed_without_wrapping_and_refused(card):
    launch = Recording()
    frame = Frame(launch, Techniques(), (320, 640, 3), Capacity())
    launch(frame.kernels.scan, 1, frame.tiles)
    frame.report(launch)
    tensors = [card.empty(launch.workspace_words, dtype=torch.int32)]
    frame.counters.within(tensors).zero_()[-101:-1] = 2**30
    report = Report.of(card.prepare(launch.commands)(tensors, []).wait())
    assert (report.entries, report.overflowed, report.batches) == (100 * 2**30, 1, 0)
    with pytest.raises(MemoryError, match="2\\^31"):
        Capacity.needed_by(report)


def test_a_picture_with_more_tiles_than_the_shared_histogram(card):
    splats, views = random_scene(40, (1040, 1040))
    splats.scales.mul_(0.1)
    scene = splats, views, Options()
    kernels = CudaKernels(card, Techniques(macro_size=(16, 16)))
    found = draw_and_differentiate(NativeRasterizer(kernels), *scene)
    assert agreement(found, draw_and_differentiate(cpu_backend(), *scene)).passed


def test_culling_does_not_show_in_the_picture(card):
    kernels = CudaKernels(card, Techniques(cull=False))
    assert compare(NativeRasterizer(kernels), *random_scene(), Options()).passed


def test_the_colours_of_a_gaussian_that_is_not_drawn_are_never_read(card):
    """The first eight channels reach the blend through shared memory, and the rest do not."""
    splats, views = random_scene(50, (24, 16), sh_degree=0)
    colors = torch.rand(1, 50, 9, generator=torch.Generator().manual_seed(0))
    splats.opacities[0], colors[0, 0] = 0, torch.nan
    scene = replace(splats, colors=colors, sh_degree=None), views, Options()
    found = draw_and_differentiate(NativeRasterizer(CudaKernels(card)), *scene)
    assert agreement(found, draw_and_differentiate(cpu_backend(), *scene)).passed

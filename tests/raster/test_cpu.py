"""What is particular to the CPU: threads, tiles and the choice of instructions."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from tilesplat.raster import rasterization
from tilesplat.raster.cpu import _native
from tilesplat.raster.cpu.machine import default_machine, instruction_sets, make_machine
from tilesplat.raster.records import Options
from tilesplat.raster.selfcheck import draw_and_differentiate, random_scene

from support.scenes import balls, call_arguments, cpu_backend, front_view


@pytest.mark.parametrize("simd", instruction_sets())
def test_results_are_bit_equal_on_any_number_of_threads(simd):
    scene = *random_scene(5000, (150, 110)), Options(depth=True)
    layers, gradients = draw_and_differentiate(cpu_backend(simd, 1), *scene)
    for threads in 2, 7:
        other_layers, other_gradients = draw_and_differentiate(cpu_backend(simd, threads), *scene)
        assert torch.equal(layers, other_layers)
        assert all(torch.equal(gradients[name], other_gradients[name]) for name in gradients)


def blend(splats, views, simd=None, **techniques):
    projection = cpu_backend(simd)(splats, views, Options())
    rows, reach = projection.rows[0].numpy(), projection.boxes[0].numpy()
    frame = _native.Frame(make_machine(simd))
    for name, value in techniques.items():
        setattr(frame.techniques, name, value)
    image, transmittance = (np.empty((views.height, views.width, d), np.float32) for d in (3, 1))
    frame.bin(rows, reach, views.width, views.height)
    frame.sort()
    frame.blend(rows, reach, np.zeros(3, np.float32), image, transmittance)
    v_rows = np.empty_like(rows)
    frame.blend_backward(rows, reach, image, transmittance, np.ones_like(image), None, True)
    frame.collect(rows, reach, v_rows, False)
    return image, v_rows, frame.counts()


@pytest.mark.parametrize("simd", instruction_sets())
@pytest.mark.parametrize(
    "techniques",
    [{"cull": False}, {"macro_size": 4}, {"macro_size": 16}],
    ids=str,
)
def test_tile_sizes_and_techniques_do_not_show(simd, techniques):
    scene = random_scene(500, (101, 77))
    image, v_rows, _ = blend(*scene, simd)
    other_image, other_v_rows, _ = blend(*scene, simd, **techniques)
    assert np.square(image - other_image).mean() < 1e-9
    assert np.linalg.norm(v_rows - other_v_rows) < 1e-3 * np.linalg.norm(v_rows)


@pytest.mark.parametrize("simd", instruction_sets())
@pytest.mark.parametrize("seed", range(4))
def test_masks_hold_the_fine_tiles_that_a_gaussian_touches_and_hardly_any_more(simd, seed):
    splats = balls([0.1 * seed, 0, 2], 1.0, 0.8, [[1.0, 1.0, 1.0]])
    splats.scales[:] = torch.tensor([0.4, 0.03, 0.03])
    splats.quats[:] = torch.tensor([1, 0, 0, 0.2 + 0.3 * seed])
    image, _, counts = blend(splats, front_view(160, 120), simd)
    touched = (image[..., 0].reshape(30, 4, 40, 4) > 0).any((1, 3)).sum()
    assert touched <= counts.pairs / 16 <= 1.05 * touched


def test_hidden_gaussians_are_not_blended():
    means = [[0, 0, 2 + 0.001 * i] for i in range(2000)]
    counts = blend(balls(means, 9.0, 0.9), front_view(32, 32))[2]
    assert counts.pairs <= 64 * 32 * 32


def test_a_crowded_tile_is_split_so_that_threads_can_share_it():
    means = torch.rand(9000, 3, generator=torch.Generator().manual_seed(0)) * 0.1
    crowd = balls(means + torch.tensor([0.03, 0.03, 2]), 0.001, 0.1)
    assert blend(crowd, front_view(320, 320))[2].macro_size < 32
    assert blend(*random_scene(9000, (320, 320)))[2].macro_size == 32


def test_python_threads_can_draw_at_once():
    scenes = [call_arguments(seed=seed) for seed in range(8)]
    expected = [rasterization(**scene)[0] for scene in scenes]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda scene: rasterization(**scene)[0], scenes * 4))
    assert all(map(torch.equal, found, expected * 4))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_forked_process_can_draw():
    arguments = call_arguments()
    expected = rasterization(**arguments)[0]
    parents = default_machine()

    def draw_again():
        torch.set_num_threads(1)
        assert torch.equal(rasterization(**arguments)[0], expected)
        assert default_machine() is not parents

    child = multiprocessing.get_context("fork").Process(target=draw_again, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [("TILESPLAT_SIMD", "mmx"), ("TILESPLAT_THREADS", "0"), ("TILESPLAT_THREADS", "many")],
)
def test_a_bad_environment_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=name):
        make_machine()


def test_a_frame_refuses_stages_out_of_order_and_arrays_that_do_not_fit():
    frame = _native.Frame(default_machine())
    rows, reach = np.zeros((16, 16), np.float32), np.zeros((2, 16), np.float32)
    with pytest.raises(ValueError, match="reach"):
        frame.bin(rows, reach[:, :8].copy(), 8, 8)
    frame.bin(rows, reach, 8, 8)
    with pytest.raises(RuntimeError, match="earlier stages"):
        frame.collect(rows, reach, rows.copy(), False)

"""Drawing straight from the blocks, on every instruction set and with the CUDA kernels."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tilesplat.codec import write_scene
from tilesplat.codec.formats import open_scene
from tilesplat.raster.cpu.kernels import CpuKernels
from tilesplat.raster.cpu.machine import instruction_sets, make_machine
from tilesplat.raster.packed import PackedSplats
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.rendering.renderer import Renderer

from support.cards import CARDS, make_card
from support.scene_files import TENSORS, cameras_around, cloud, landscape
from support.tsplat_spec import TO_RGB, pillow_texels


@pytest.fixture(params=["cpu", *CARDS])
def backends(request):
    if request.param == "cpu":
        return [CpuBackend(make_machine(simd)) for simd in instruction_sets()]
    return [CudaBackend(make_card(request.param))]


def packed(tmp_path, scene, **options):
    write_scene(tmp_path / "scene.tsplat", scene, **options)
    return open_scene(tmp_path / "scene.tsplat")


def assert_same_picture(found, expected):
    assert expected.std() > 0.02
    assert (found.cpu() - expected).square().mean() < 1e-8  # 80 dB


@pytest.mark.parametrize(
    ("degree", "options"),
    [
        (0, {}),
        (1, {"texture": "bc1"}),
        (2, {"texture": "bc7"}),
        (3, {}),
        (4, {"bytes_per_splat": 60}),
    ],
)
def test_blocks_draw_as_the_reference_draws_the_decoded_scene(tmp_path, backends, degree, options):
    scene = packed(tmp_path, replace(landscape(777, degree), antialiased=degree == 2), **options)
    camera = cameras_around(scene, 70, 50)[degree % 3]
    expected = Renderer(scene, get_backend("reference")).draw(camera)
    for backend in backends:
        assert_same_picture(Renderer(scene, backend).draw(camera).color, expected.color)


@pytest.mark.parametrize("unpack", [False, True])
def test_depth_a_lower_degree_and_a_crop(tmp_path, backends, unpack):
    scene = packed(tmp_path, cloud(500, 3))
    kept, camera = scene.means[:, 0] > -0.3, cameras_around(scene, 70, 50)[0]
    choices = {"depth": True, "sh_degree": 1, "background": (0.2, 0.4, 1.0)}
    expected = Renderer(scene.unpacked().select(kept), get_backend("reference")).draw(
        camera, **choices
    )
    for backend in backends:
        renderer = Renderer(scene.unpacked() if unpack else scene, backend)
        renderer.draw(camera)  # its rows must not linger
        renderer.show_only(kept)
        found = renderer.draw(camera, **choices)
        for layer in "color", "alpha", "depth_sum":
            assert_same_picture(getattr(found, layer), getattr(expected, layer))
        shown = renderer.footprints(camera).radii[0, :, 0].cpu() > 0
        assert shown.any()
        assert not shown[~kept].any()


def test_an_empty_scene_draws_its_background(tmp_path, backends):
    scene = packed(tmp_path, replace(cloud(0, 2), background=(0.0, 0.5, 1.0)))
    for backend in backends:
        color = Renderer(scene, backend).draw(cameras_around(cloud(9, 0), 9, 7)[0]).color
        assert (color.cpu() == torch.tensor(scene.background)).all()


def test_what_is_drawn_takes_under_a_quarter_of_the_scene_s_memory(tmp_path):
    source = landscape(4096)
    splats = packed(tmp_path, source, texture="bc7").splats()
    assert isinstance(splats, PackedSplats)
    plain = sum(getattr(source, name).nbytes for name in TENSORS)
    assert sum(tensor.nbytes for tensor in splats.tensors) < plain / 4


@pytest.mark.parametrize("simd", instruction_sets())
@pytest.mark.parametrize("mode", [None, 0x30, 0xB0, 0x40, 0xC0])
def test_random_blocks_decode_as_in_pillow(simd, mode):
    """BC1 with three colours and with four, and BC7 with any P-bits."""
    groups, words = 40, 1 if mode is None else 2
    blocks = np.random.default_rng(0).integers(256, size=(groups * 16, 8 * words), dtype=np.uint8)
    if mode:
        blocks[:, 0] = mode
    first = torch.arange(groups, dtype=torch.int32)
    splats = PackedSplats(
        means=torch.zeros(groups * 16, 3, 16),
        symbols=torch.zeros(groups * 16, 10, 16, dtype=torch.int16),
        groups=torch.stack([0 * first, first, first + 1, first * words], 1),
        textures=torch.tensor([[0, words]] * groups, dtype=torch.uint8),
        gains=torch.ones(groups),
        words=torch.from_numpy(blocks.view(np.int64).reshape(-1, 16)),
        steps=torch.ones(1, 10),
        bases=torch.eye(3)[None],
        count=groups * 256,
        sh_degree=1,
    )
    kernels = CpuKernels(make_machine(simd))
    texels = kernels.expand_harmonics(splats)[:, 1].numpy() @ TO_RGB.T + (132, 130, 132)
    assert np.abs(texels - pillow_texels(blocks.tobytes(), words).reshape(-1, 3)).max() < 1e-3
    for wrong in {"words": splats.words[:-1]}, {"groups": splats.groups + 1}, {"count": 10**6}:
        with pytest.raises(ValueError, match="out of range"):
            kernels.expand_harmonics(replace(splats, **wrong))

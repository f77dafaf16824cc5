"""Values that cannot be a scene are refused in every format, and no real scene is doubted."""

import math
import warnings
from dataclasses import replace

import pytest
import torch

from tilesplat.codec import SceneWarning, read_scene, write_scene
from tilesplat.codec.formats import open_scene, read_in_pieces
from tilesplat.splat import InputError

from support.scene_files import TENSORS, cloud, landscape, round_trip


def written(path, scene):
    with warnings.catch_warnings(action="ignore", category=SceneWarning):
        write_scene(path, scene)
    return path


def assert_no_scene(path, words):
    for reader in read_scene, open_scene, read_in_pieces:
        with pytest.raises(InputError, match=f"cannot be a scene.*{words}"):
            reader(path)


@pytest.mark.parametrize("suffix", [".ply", ".compressed.ply", ".spz", ".sog", ".glb", ".splat"])
def test_gaussians_that_dwarf_their_scene_are_refused(tmp_path, suffix):
    scene = cloud(200, 0)
    scene = replace(scene, means=scene.means / 1000, log_scales=scene.log_scales + 2)
    assert_no_scene(written(tmp_path / f"a{suffix}", scene), "wide")


@pytest.mark.parametrize("suffix", [".compressed.ply", ".spz", ".sog", ".glb", ".splat"])
def test_lengths_that_a_converter_took_for_logarithms_are_refused(tmp_path, suffix):
    scene = cloud(1000, 0)
    path = written(tmp_path / f"a{suffix}", replace(scene, log_scales=scene.scales))
    assert_no_scene(path, "lengths")


@pytest.mark.parametrize(
    ("stated", "misstated"),
    [(b"little", b"big"), (b"float f_dc", b"int f_dc"), (b"float sc", b"int sc")],
)
def test_a_header_that_names_the_wrong_type_is_refused(tmp_path, stated, misstated):
    path = written(tmp_path / "a.ply", cloud(200, 1))
    path.write_bytes(path.read_bytes().replace(stated, misstated))
    assert_no_scene(path, "number type")


def test_byte_colours_in_place_of_harmonics_are_refused(tmp_path):
    scene = cloud(200, 0)
    assert_no_scene(written(tmp_path / "a.glb", replace(scene, sh=scene.sh * 80 + 128)), "255")


def test_a_splat_file_of_logarithms_is_read_so(tmp_path):
    path = written(tmp_path / "a.splat", cloud(50, 0))
    expected = read_scene(path)
    words = torch.frombuffer(content := bytearray(path.read_bytes()), dtype=torch.float32)
    words.view(-1, 8)[:, 3:6].log_()
    path.write_bytes(content)
    with pytest.warns(SceneWarning, match="logarithms"):
        torch.testing.assert_close(read_scene(path).log_scales, expected.log_scales)


def assert_read_as_written(path, scene):
    loaded, _ = round_trip(path, scene)
    assert all(torch.equal(getattr(loaded, name), getattr(scene, name)) for name in TENSORS)


def scaled(scene, log_unit):
    means = scene.means * math.exp(log_unit)
    return replace(scene, means=means, log_scales=scene.log_scales + log_unit)


@pytest.mark.parametrize("count", [1, 3, 40, 150, 3000])
def test_small_flat_huge_and_tiny_scenes_are_not_doubted(tmp_path, count):
    ball = cloud(count, 0)
    thin = ball.log_scales - torch.tensor([0, 0, 8])
    flat = replace(ball, means=ball.means * torch.tensor([1, 1, 0]), log_scales=thin)
    even = replace(ball, log_scales=0 * ball.log_scales - 3, logit_opacities=0 * ball.means[:, 0])
    for scene in ball, flat, even, landscape(count, 0):
        for log_unit in (-25, -12, *(step / 4 for step in range(8, 32)), 12, 25):
            assert_read_as_written(tmp_path / "a.ply", scaled(scene, log_unit))


@pytest.mark.parametrize(
    "name", ["inria_sh3.ply", "playbot_small.ply", "wave_0001.sog", "flipbook/monkey_0001.sog"]
)
def test_real_scenes_in_any_unit_are_not_doubted_and_their_lengths_are_found(data, tmp_path, name):
    scene = read_scene(data / "scenes" / name)
    scene = scene.select(torch.arange(0, len(scene), len(scene) // 2000))
    for log_unit in range(-12, 20):
        assert_read_as_written(tmp_path / "a.ply", scaled(scene, log_unit))
    with pytest.warns(SceneWarning, match="lengths"):
        loaded = read_scene(written(tmp_path / "a.ply", replace(scene, log_scales=scene.scales)))
    torch.testing.assert_close(loaded.log_scales, scene.log_scales)


def seeded_uniform(*shape):
    return torch.rand(500, *shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "values",
    [
        {"sh": seeded_uniform(1, 3)},
        {"logit_opacities": seeded_uniform()},
        {"logit_opacities": torch.where(seeded_uniform() > 0.5, 100.0, 5.0)},
    ],
)
def test_a_written_scene_that_might_hold_plain_values_comes_back_unchanged(tmp_path, values):
    scene = replace(cloud(500, 0), **values)
    with pytest.warns(SceneWarning, match="read as standard, but may store"):
        loaded = read_scene(written(tmp_path / "a.ply", scene))
    assert all(torch.equal(getattr(loaded, name), getattr(scene, name)) for name in TENSORS)


@pytest.mark.parametrize("suffix", [".ply", ".compressed.ply", ".spz", ".sog", ".glb", ".splat"])
def test_a_large_world_whose_sizes_start_at_one_keeps_them(tmp_path, suffix):
    scene = cloud(500, 0)
    scene = replace(scene, means=100 * scene.means, log_scales=0.02 + seeded_uniform(3) ** 3)
    with warnings.catch_warnings(action="ignore", category=SceneWarning):
        loaded = read_scene(written(tmp_path / f"a{suffix}", scene))
    assert abs(loaded.log_scales.mean() - scene.log_scales.mean()) < 0.02

import math
import struct

import pytest

from tilesplat.codec import read_scene, write_scene
from tilesplat.splat import InputError
from tilesplat.splat.io.ply import read_ply

from support.scene_files import assert_alike, cloud, round_trip

SH_DC = 0.5 / math.sqrt(math.pi)


def write_by_hand(path, chunks=2, color_ranges=True):
    """257 Gaussians with the same bits. The last is in a chunk whose positions are 10 higher."""
    groups = [["x", "y", "z"], ["scale_x", "scale_y", "scale_z"], ["r", "g", "b"]]
    groups = groups[: 2 + color_ranges]
    bounds = [f"{end}_{name}" for group in groups for end in ("min", "max") for name in group]
    header = ["ply", "format binary_little_endian 1.0", f"element chunk {chunks}"]
    header += [f"property float {name}" for name in bounds] + ["element vertex 257"]
    header += [f"property uint packed_{n}" for n in ("position", "rotation", "scale", "color")]
    header += ["element sh 257"] + [f"property uchar f_rest_{i}" for i in range(9)]
    body = b""
    for low in range(0, 10 * chunks, 10):
        ranges = [low] * 3 + [low + 1] * 3 + [-4] * 3 + [0] * 3 + [0] * 3 + [2] * 3
        body += struct.pack(f"<{len(bounds)}f", *ranges[: len(bounds)])
    position, scale = 2047 << 21 | 341 << 11, 1023 << 11 | 2047
    body += (
        struct.pack("<4I", position, 2 << 30 | 341 << 20 | 682 << 10 | 341, scale, 0xFF330033) * 257
    )
    body += bytes([0, 255, 128, 1, 2, 3, 4, 5, 6]) * 257
    path.write_bytes("\n".join([*header, "end_header\n"]).encode() + body)
    return path


@pytest.mark.parametrize("color_ranges", [True, False])
def test_bit_fields_decode_whatever_the_file_is_called(tmp_path, color_ranges):
    scene = read_scene(write_by_hand(tmp_path / "a.ply", color_ranges=color_ranges))
    assert scene.means[255].tolist() == pytest.approx([1, 1 / 3, 0])
    assert scene.means[256].tolist() == pytest.approx([11, 10 + 1 / 3, 10])
    assert scene.log_scales[0].tolist() == [-4, 0, 0]
    small = math.sqrt(2) / 6
    assert scene.quats[0].tolist() == pytest.approx([-small, small, math.sqrt(5 / 6), -small])
    assert scene.opacities[0] == pytest.approx(0.2)
    color = (0.5 + SH_DC * scene.sh[0, 0]) / (1 + color_ranges)
    assert color.tolist() == pytest.approx([1, 0.2, 0], abs=1e-6)
    assert scene.sh[0, 1:, 0].tolist() == [-4, 4, 0.5 / 32]
    assert scene.sh[0, 1, 2] == 4.5 / 32 - 4


def test_too_few_chunks_are_refused(tmp_path):
    with pytest.raises(InputError, match="too few"):
        read_scene(write_by_hand(tmp_path / "a.ply", chunks=1))


@pytest.mark.parametrize(("name", "count"), [("biker", 152746), ("guitar", 90854)])
def test_real_scenes_keep_every_gaussian(data, name, count):
    scene = read_scene(data / f"scenes/{name}.compressed.ply")
    assert (len(scene), scene.sh_degree) == (count, 0)
    assert (scene.quats.norm(dim=1) - 1).abs().max() < 1e-3


def test_only_a_far_outlier_has_its_chunk_padded_with_clear_gaussians(tmp_path):
    scene, path = cloud(300, 0), tmp_path / "a.compressed.ply"
    write_scene(path, scene)
    assert len(read_ply(path).tables["vertex"]) == 300
    scene.means[7] = 1e5
    write_scene(path, scene)
    alphas = read_ply(path).tables["vertex"]["packed_color"] & 255
    assert (len(alphas), (alphas == 0).sum()) == (555, 255)
    assert_alike(read_scene(path), scene, 0.02)


def test_zero_sh_has_no_tint_though_the_format_cannot_store_zero(tmp_path):
    scene = cloud(1000, 3)
    scene.sh[:, 1:] = 0
    loaded, _ = round_trip(tmp_path / "a.compressed.ply", scene)
    assert loaded.sh[:, 1:].mean(0).abs().max() < 0.003

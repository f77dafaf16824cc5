import gzip
import struct
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
import zstandard

from tilesplat.codec import SceneWarning, read_scene, write_scene
from tilesplat.splat import InputError

from support.scene_files import (
    assert_alike,
    assert_refused_cheaply,
    cameras_around,
    cloud,
    decibels,
    landscape,
    round_trip,
    survives_damage,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*does not state its axes")

AXES_EXTENSION = struct.pack("<II", 0xADBE0003, 4)


def arrays(version):
    """One Gaussian of degree 1 at (1, -2, 0.5), turned 60 degrees about x."""
    fixed = b"".join(n.to_bytes(3, "little", signed=True) for n in (256, -512, 128))
    return [
        struct.pack("<3e", 1, -2, 0.5) if version == 1 else fixed,
        bytes([51]),
        bytes([0, 255, 204]),
        bytes([160, 144, 128]),
        bytes([191, 127, 128]) if version < 3 else struct.pack("<I", 3 << 30 | 361 << 20),
        bytes(range(0, 9 * 16, 16)),
    ]


def by_hand(version, count=1, extensions=b"", parts=None, tail=b""):
    header = struct.pack("<4sIIBBB", b"NGSP", version, count, 1, 8, 1 | 2 * bool(extensions))
    if version < 4:
        return gzip.compress(header + b"\0" + b"".join(parts or arrays(version)) + extensions)
    frames = [zstandard.compress(part) for part in parts or arrays(4)]
    frames[-1] += tail
    sizes = zip(frames, arrays(4), strict=True)
    table = b"".join(struct.pack("<QQ", len(frame), count * len(raw)) for frame, raw in sizes)
    header += struct.pack("<BI12x", 6, 32 + len(extensions))
    return header + extensions + table + b"".join(frames)


def read_bytes(tmp_path, content, **options):
    (tmp_path / "a.spz").write_bytes(content)
    return read_scene(tmp_path / "a.spz", **options)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_version_decodes(tmp_path, version):
    skippable = struct.pack("<II", 0x184D2A53, 3) + b"abc"
    scene = read_bytes(tmp_path, by_hand(version, tail=skippable), spz_axes="RDF")
    assert scene.means.tolist() == [[1, -2, 0.5]]
    assert scene.quats[0].tolist() == pytest.approx([0.866, 0.5, 0, 0], abs=0.005)
    assert scene.log_scales.tolist() == [[0, -1, -2]]
    assert scene.opacities.item() == pytest.approx(0.2)
    assert scene.sh[0, 0].tolist() == pytest.approx([-10 / 3, 10 / 3, 2])
    assert scene.sh[0, 1:].flatten().tolist() == [n / 8 - 1 for n in range(9)]
    assert scene.antialiased


@pytest.mark.parametrize("version", [3, 4])
def test_axes_are_rub_unless_stated_and_the_switch_overrides_both(tmp_path, version):
    unknown = struct.pack("<II", 77, 2) + b"hi"
    stated = by_hand(version, extensions=unknown + AXES_EXTENSION + struct.pack("<I", 6))
    turned, plain = read_bytes(tmp_path, by_hand(version)), read_bytes(tmp_path, stated)
    assert turned.means.tolist() == [[1, 2, -0.5]]
    assert torch.equal(turned.sh, plain.sh * torch.tensor([1, -1, -1, 1])[:, None])
    assert_alike(read_bytes(tmp_path, by_hand(version), spz_axes="rdf"), plain, 0)
    assert_alike(read_bytes(tmp_path, stated, spz_axes="RUB"), turned, 0)


def test_other_axes_are_stated_in_a_version_3_file(tmp_path):
    scene, path = cloud(50, 3), tmp_path / "a.spz"
    assert_alike(round_trip(path, scene, spz_axes="RUF")[0], scene, 0.035)
    content = gzip.decompress(path.read_bytes())
    assert content.startswith(b"NGSP\3\0\0\0") and content.endswith(AXES_EXTENSION + b"\x08\0\0\0")
    stored = read_scene(path, spz_axes="RDF").means
    torch.testing.assert_close(stored, scene.means * torch.tensor([1, -1, 1]), atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="'XYZ' is not R or L"):
        write_scene(path, scene, spz_axes="XYZ")


@pytest.mark.parametrize("antialiased", [False, True])
def test_default_file_is_rub_and_its_flags_tell_only_of_antialiasing(tmp_path, antialiased):
    carried = {"up": (0, 0.6, 0.8), "background": (1, 1, 1), "antialiased": antialiased}
    home = cameras_around(cloud(50, 0))[0]
    scene, path = replace(cloud(50, 0), home=home, **carried), tmp_path / "a.spz"
    write_scene(path, scene)
    content = gzip.decompress(path.read_bytes())
    assert (content[14], len(content)) == (antialiased, 16 + 20 * 50)
    fixed = [int.from_bytes(content[i : i + 3], "little", signed=True) for i in range(16, 466, 3)]
    stored = np.reshape(fixed, (50, 3)) / 2 ** content[13]
    np.testing.assert_allclose(stored, scene.means.numpy() * [1, -1, -1], atol=1e-3)
    with warnings.catch_warnings(action="error"):
        loaded = read_scene(path)
    assert {name: getattr(loaded, name) for name in carried} == carried
    np.testing.assert_allclose(loaded.home.world_to_camera, home.world_to_camera, atol=1e-12)
    path.write_bytes(path.read_bytes().replace(b"background 1", b"background 0"))
    with pytest.raises(InputError, match="checksum"):
        read_scene(path)


def test_an_origin_is_kept_in_the_extension(tmp_path):
    write_scene(path := tmp_path / "a.spz", replace(cloud(5, 0), origin=(5e5, 4e6, 10.0)))
    path.write_bytes(gzip.decompress(path.read_bytes()))
    assert read_scene(path).origin == (5e5, 4e6, 10)


def test_assumed_axes_are_reported_with_the_switch(tmp_path):
    with pytest.warns(SceneWarning, match="RUB was assumed.*--spz-axes RDF"):
        read_bytes(tmp_path, by_hand(3))
    with warnings.catch_warnings(action="error"):
        read_bytes(tmp_path, by_hand(3), spz_axes="RUB")
        read_bytes(tmp_path, by_hand(3, extensions=AXES_EXTENSION + b"\4\0\0\0"))


def test_clamped_values_and_a_changed_unit_are_reported(tmp_path):
    scene = cloud(50, 1)
    scene.sh[0, 0], scene.sh[1:3, 2] = 9, -1.5
    scene.means.mul_(1e-5), scene.log_scales.sub_(np.log(1e5))
    (said,) = round_trip(tmp_path / "a.spz", scene)[1]
    assert all(words in said for words in ("colours of 1 ", "SH of 2 ", "scales the world"))


def test_sky_with_scales_beyond_the_range_is_drawn_in_and_the_rest_stays(tmp_path):
    scene = landscape(degree=0)
    sky = scene.means.norm(dim=1) > 2
    scene.means[sky] *= 1000
    scene.log_scales[sky] += np.log(1000)
    loaded, (said,) = round_trip(tmp_path / "a.spz", scene)
    assert "nearer" in said and "clamps" not in said and "scales the world" not in said
    assert decibels(loaded, scene) > 40


BOMB = [*arrays(4)[:-1], bytes(1 << 24)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (lambda: by_hand(5), "version 5; the newest that can be read is 4"),
        (lambda: by_hand(3, count=4_000_000_000), "4,000,000,000 Gaussians would take"),
        (lambda: by_hand(4, count=4_000_000_000), "GB of memory|cut short"),
        (lambda: by_hand(4, count=1_000_000), "cut short"),
        (lambda: by_hand(3, parts=BOMB), "more than the 1 Gaussians"),
        (lambda: by_hand(4, parts=BOMB), "inflates past its stated 9 bytes"),
        (lambda: by_hand(3)[:-8] + bytes(8), "CRC"),
        (lambda: by_hand(3, extensions=AXES_EXTENSION), "extension that is cut short"),
        (lambda: by_hand(3, extensions=AXES_EXTENSION + b"\x09\0\0\0"), "coordinate system"),
    ],
)
def test_bad_file_is_refused_before_memory_is_spent(tmp_path, content, words):
    (tmp_path / "a.spz").write_bytes(content())
    assert_refused_cheaply(tmp_path / "a.spz", words)


@pytest.mark.parametrize("version", [1, 3, 4])
def test_damage_with_no_checksum_to_catch_it_reads_or_is_refused(tmp_path, version):
    content = by_hand(version, extensions=AXES_EXTENSION + b"\4\0\0\0")
    (tmp_path / "a.spz").write_bytes(content if version == 4 else gzip.decompress(content))
    survives_damage(tmp_path / "a.spz")


def test_real_file_draws_like_its_compressed_ply_by_default(data):
    expected = read_scene(data / "scenes/biker.compressed.ply")
    assert decibels(read_scene(data / "scenes/biker.spz"), expected) > 56.3
    assert decibels(read_scene(data / "scenes/biker.spz", spz_axes="RDF"), expected) < 25

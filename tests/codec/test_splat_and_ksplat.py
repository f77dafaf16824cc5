import math
import struct

import numpy as np
import pytest

from tilesplat.codec import SceneWarning, read_scene, write_scene
from tilesplat.splat.gaussians import SH_DC

from support.scene_files import assert_refused_cheaply, cloud, survives_damage, write_ksplat


def test_splat_record_decodes(tmp_path):
    record = struct.pack("<6f8B", 1, 2, 3, 1, math.e, 0, 255, 0, 51, 102, 128, 0, 128, 128)
    (tmp_path / "a.splat").write_bytes(record)
    scene = read_scene(tmp_path / "a.splat")
    assert (scene.means.tolist(), scene.quats.tolist()) == ([[1, 2, 3]], [[0, -1, 0, 0]])
    assert scene.log_scales[0].tolist() == pytest.approx([0, 1, -20])
    rgba = [*(0.5 + SH_DC * scene.sh[0, 0]).tolist(), scene.opacities.item()]
    assert rgba == pytest.approx([1, 0, 0.2, 0.4], abs=1e-6)


def test_splat_starts_with_what_shows_most(tmp_path):
    scene = cloud(50, 0)
    scene.log_scales[31], scene.logit_opacities[31] = -1, 3
    write_scene(tmp_path / "a.splat", scene)
    assert np.fromfile(tmp_path / "a.splat", "<f4", 3).tolist() == scene.means[31].tolist()


def test_empty_splat_reads_with_a_warning(tmp_path):
    (tmp_path / "a.splat").touch()
    with pytest.warns(SceneWarning, match="is empty"):
        assert len(read_scene(tmp_path / "a.splat")) == 0


@pytest.mark.parametrize("level", range(3))
def test_ksplat_decodes_at_each_compression_level(tmp_path, level):
    scene = read_scene(write_ksplat(tmp_path / "a.ksplat", level))
    assert scene.means.tolist() == [[11, 10, 9], [11, 10, 9], [21, 20, 19]] * 2
    assert scene.scales[5].tolist() == pytest.approx([1, 2, 4])
    assert scene.quats[5].tolist() == [0.5, -0.5, 0.5, 0.5]
    expected = np.hstack([np.arange(9).reshape(3, 3), np.arange(9, 24).reshape(3, 5)]).T
    np.testing.assert_allclose(scene.sh[5, 1:], expected / 64 - 1, atol=1e-6)


def test_bad_ksplat_is_refused(tmp_path):
    path = write_ksplat(tmp_path / "a.ksplat", 2)
    whole = path.read_bytes()
    for content, words in (
        (whole[:-1], "cut short"),
        (b"\1" + whole[1:], "version 1.1"),
        (whole[:4] + b"\xff" * 4 + whole[8:], "4,294,967,295 section headers"),
    ):
        path.write_bytes(content)
        assert_refused_cheaply(path, words)
    path.write_bytes(whole)
    survives_damage(path, places=[*range(44), *range(4096, 4140), *range(6144, len(whole))])

"""Whatever a release has stored still opens, and what a later one stores is refused as that.

version-1/ was written by tilesplat 1.0.0, and is never written again: a new version of a format
gets files of its own. Beside their readers' tests are a .tsplat, a .tsvideo and older checkpoints.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tilesplat.codec import VideoReader, read_scene
from tilesplat.codec.cameras_json import read_cameras
from tilesplat.viewer.camera_path import read_path

from support import rig
from support.surface import assert_as_listed, json_keys

FROZEN = Path(__file__).with_name("version-1")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FROZEN, tmp_path / "stored"))


def read_json(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("suffix", ["ply", "compressed.ply", "spz", "sog", "glb"])
def test_a_scene_keeps_its_gaussians_and_all_that_it_carries(suffix):
    scene = read_scene(FROZEN / f"scene.{suffix}")
    order = scene.means[:, 0].argsort()
    assert scene.means[order].numpy() == pytest.approx(np.arange(12).reshape(4, 3), abs=0.02)
    assert scene.opacities[order].tolist() == pytest.approx([0.2, 0.4, 0.6, 0.8], abs=0.01)
    assert (scene.sh_degree, scene.antialiased, scene.background) == (1, True, (1, 0.5, 0))
    assert (*scene.origin, *scene.up) == pytest.approx((500000.25, 4e6, 10, 0, 0, 1), abs=1e-9)
    assert (scene.home.width, scene.home.fy, *scene.home.position) == (64, 51, -1, -2, -3)


def test_cameras_keep_their_poses_and_lenses():
    plain, bent = read_cameras(FROZEN / "cameras.json")
    assert (plain.name, plain.held_out, plain.virtual_camera, plain.camera.cx) == (
        "a.png",
        True,
        None,
        19,
    )
    assert (bent.photo.name, bent.held_out, bent.virtual_camera.lens.model) == (
        "b.png",
        False,
        "OPENCV",
    )
    assert dict(bent.virtual_camera.lens.terms)["k1"] == 0.1
    assert bent.camera.position.tolist() == [-1, -2, -3]


def test_a_camera_path_keeps_its_flight():
    path = read_path(FROZEN / "path.json", (1, 0, 0))
    assert (path.seconds, path.loop, path.keyframes[0].width) == (8, True, 64)
    assert [key.position.tolist() for key in path.keyframes] == [[-2, -2, -3], [-1, 0, 0]]
    assert path.keyframes[0].fy == pytest.approx(51)


def test_a_run_resumes_with_its_flags_and_its_solved_poses(tilesplat, stored):
    """Paged, so that metrics.json has all its keys."""
    before = read_json("run/metrics.json")
    result = tilesplat("train-scene", "-o", "run", "--resume", "--steps=44", "--max-resident=999")
    assert result.code == 0, result.err
    after = read_json("run/metrics.json")
    assert (after["steps"], after["poses"], read_scene("run").sh_degree) == (44, before["poses"], 1)
    assert after["psnr"] > before["psnr"] - 1
    assert json_keys(before) <= json_keys(after)
    assert_as_listed("train-scene metrics.json", json_keys(after | {"workers": {}}))
    assert after["workers"]


def test_a_video_run_resumes_and_is_encoded(tilesplat, stored):
    assert tilesplat("encode-video", "video-run", "-o", "two.tsvideo").code == 0
    with VideoReader("two.tsvideo") as reader:
        assert (len(reader), reader.fps) == (2, 25)
    before = read_json("video-run/metrics.json")
    rig.write_panoptic(Path("footage"), 3).joinpath("ims/0/000002.png").unlink()
    result = tilesplat("train-video", "footage", "-o", "video-run", "--resume", "--frames=3")
    assert result.code == 0, result.err
    after = read_json("video-run/metrics.json")
    assert after["per_frame"][0]["psnr"] == before["per_frame"][0]["psnr"]
    assert after["per_frame"][2]["psnr"] > before["psnr"] - 1
    assert_as_listed("train-video metrics.json", json_keys(after) | {"fps"} & set(before))


def test_an_audit_has_the_same_keys_and_meanings(tilesplat, stored):
    assert tilesplat("mesh-scene", "square.obj", "--audit", "-o", "again.json").code == 0
    assert read_json("square.obj.audit.json").items() <= read_json("again.json").items()
    assert_as_listed("audit", json_keys(read_json("again.json")))


def test_a_published_page_is_known_as_ours_and_replaced(tilesplat, stored):
    assert tilesplat("view-scene", "scene.ply", "--publish", "site", "--overwrite").code == 0
    assert "<title>scene.ply</title>" in Path("site/index.html").read_text()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("scene.ply", "convert-scene scene.ply x.spz"),
        ("cameras.json", "render-scene scene.ply --cameras cameras.json -o x"),
        ("path.json", "render-scene scene.ply --path path.json -o x"),
        ("run/solved-capture/solve.json", "train-scene -o run --resume"),
        ("run/solved-capture/solve.json", "train-scene photos -o run --overwrite"),
        ("video-run/metrics.json", "encode-video video-run -o x.tsvideo"),
    ],
)
def test_a_later_version_is_refused_and_left_alone(tilesplat, stored, name, command):
    shutil.copytree("run/solved-capture/images", "photos")
    if (path := Path(name)).suffix == ".ply":
        later = path.read_bytes().replace(b"comment", b"comment tilesplat version 2\ncomment", 1)
    else:
        document = read_json(path)
        (document[0] if isinstance(document, list) else document)["version"] = 2
        later = json.dumps(document).encode()
    path.write_bytes(later)
    result = tilesplat(*command.split())
    assert result.code == 2
    assert path.name in result.err and "version 2" in result.err
    assert path.read_bytes() == later

"""A cameras.json that lies beside a scene is used only if it is the scene's own."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from tilesplat.codec import VideoWriter, read_scene, write_scene
from tilesplat.codec.opening import open_to_draw
from tilesplat.splat.rendering.framing import look_at
from tilesplat.viewer.camera_path import CameraPath, write_path

from support.scene_files import landscape


@pytest.fixture
def entries(finished_run, tmp_path, monkeypatch):
    """Of the run, which is copied to the working folder."""
    monkeypatch.chdir(shutil.copytree(finished_run, tmp_path / "run"))
    return json.loads(Path("cameras.json").read_text())


def put(entries, turn=(0, 0, 0), shift=(0, 0, 0), scale=1, photos=True):
    """Writes them, moved as one, and without photos as the original trainer does."""
    turn = Rotation.from_rotvec(turn).as_matrix()
    kept = ["id", "img_name", "width", "height", "fx", "fy"] + ["photo", "held_out"] * photos
    moved = [
        {key: entry[key] for key in kept}
        | {
            "position": (scale * turn @ entry["position"] + shift).tolist(),
            "rotation": (turn @ entry["rotation"]).tolist(),
        }
        for entry in entries
    ]
    Path("cameras.json").write_text(json.dumps(moved))


def bare(scene):
    """As another tool would save it."""
    return replace(scene, home=None, up=None)


def part_of(scene):
    middle = scene.means.median(0).values
    distances = (scene.means - middle).norm(dim=1)
    return scene.select(distances < distances.quantile(0.4))


def used(file):
    return len(open_to_draw(Path(file), None, None, "cpu").cameras)


def test_unrelated_cameras_change_nothing_in_any_command(tilesplat, entries):
    with VideoWriter("a.tsvideo") as writer:
        writer.write(read_scene("scene.ply"))

    def results(tag):
        said = [
            tilesplat("render-scene", "scene.ply", "--orbit", "--frames", 1, "-o", f"{tag}.png"),
            tilesplat("render-scene", "a.tsvideo", "--orbit", "--frames", ":1", "-o", f"{tag}.mp4"),
            tilesplat("convert-scene", "scene.ply", f"{tag}.tsplat"),
            tilesplat("view-scene", "scene.ply", "--publish", tag),
        ]
        assert [result.code for result in said] == [0] * 4
        files = f"{tag}.png", f"{tag}.mp4", f"{tag}.tsplat", f"{tag}/scene.tsplat"
        error = re.search(r"[\d.]+ dB", said[2].out)[0]
        return [error, *(Path(file).read_bytes() for file in files)], said

    put(entries, shift=(40, 0, 0))
    beside, said = results("beside")
    Path("cameras.json").unlink()
    assert beside == results("alone")[0]
    assert all(re.search(r"note: cameras.json: .* not seem to belong", one.err) for one in said)


def test_the_cameras_in_use_are_named(tilesplat, entries):
    for command in "render-scene . -o a", "convert-scene . a.spz", "view-scene . --publish b":
        result = tilesplat(*command.split())
        assert (result.code, "cameras.json" in result.out + result.err) == (0, True)


@pytest.mark.parametrize("photos", [True, False])
@pytest.mark.parametrize("suffix", ["ply", "splat", "spz", "tsplat", "sog"])
@pytest.mark.filterwarnings("ignore::tilesplat.codec.SceneWarning")
def test_a_converted_or_cropped_copy_keeps_the_run_s_cameras(entries, suffix, photos):
    put(entries, photos=photos)
    scene = bare(read_scene("scene.ply"))
    write_scene(f"copy.{suffix}", scene)
    write_scene(f"crop.{suffix}", part_of(scene))
    if photos:
        Path("scene.ply").unlink()
    assert used(f"copy.{suffix}") == used(f"crop.{suffix}") == len(entries)


def test_the_original_trainer_s_run_keeps_its_cameras_and_a_stranger_does_not(entries, monkeypatch):
    put(entries, photos=False)
    (folder := Path("point_cloud/iteration_7000")).mkdir(parents=True)
    write_scene(folder / "point_cloud.ply", scene := bare(read_scene("scene.ply")))
    Path("scene.ply").unlink()
    write_scene(folder / "crop.ply", part_of(scene))
    write_scene("stranger.ply", part_of(landscape()))
    assert (used("."), used(folder / "crop.ply"), used("stranger.ply")) == (len(entries),) * 2 + (
        0,
    )
    monkeypatch.chdir(folder)
    assert used("point_cloud.ply") == len(entries)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("evidence", ["first view", "photos"])
def test_cameras_that_only_happen_to_look_at_the_scene_are_passed_over(entries, evidence, seed):
    direction = np.random.default_rng(seed).normal(size=3)
    put(entries, turn=direction / np.linalg.norm(direction), photos=evidence == "photos")
    if evidence == "photos":
        write_scene("scene.ply", bare(read_scene("scene.ply")))
    assert used("scene.ply") == 0


@pytest.mark.parametrize("scale", [0.1, 30])
def test_with_no_other_evidence_cameras_must_see_all_of_the_scene_and_large(entries, scale):
    write_scene("scene.ply", bare(read_scene("scene.ply")))
    put(entries, photos=False)
    assert used("scene.ply") == len(entries)
    put(entries, scale=scale, photos=False)
    assert used("scene.ply") == 0


def test_named_cameras_are_refused_if_they_see_nothing_and_else_used(tilesplat, entries):
    draw = "render-scene", "scene.ply", "--cameras", "cameras.json", "-o"
    away = [
        one | {"rotation": (np.array(one["rotation"]) * (-1, 1, -1)).tolist()} for one in entries
    ]
    put(away, scale=30)
    result = tilesplat(*draw, "black")
    assert (result.code, Path("black").exists()) == (2, False)
    assert "cameras.json: none of its cameras sees anything" in result.err
    put(entries, turn=(0, 1, 0.3))
    result = tilesplat(*draw, "turned")
    assert (result.code, len(list(Path("turned").iterdir()))) == (0, len(entries))
    assert "does not look like its photos" in result.err


def test_a_path_that_never_sees_the_scene_is_refused(tilesplat, entries):
    away = [look_at((90, 0, z), (99, 0, z), (0, -1, 0)) for z in (0, 1)]
    write_path(Path("path.json"), CameraPath(away, 0.1), (0, 0, 0))
    result = tilesplat("render-scene", "scene.ply", "--path", "path.json", "-o", "out")
    assert (result.code, "path.json: nothing of scene.ply is in view" in result.err) == (2, True)


def test_a_camera_that_sees_none_of_a_crop_is_left_out(tilesplat, entries):
    turned = (np.array(entries[1]["rotation"]) * (-1, 1, -1)).tolist()
    put([*entries, entries[1] | {"rotation": turned, "img_name": "away.png"}])
    write_scene("crop.ply", part_of(read_scene("scene.ply")))
    assert "left out 1 camera" in tilesplat("render-scene", "crop.ply", "-o", "out").err
    assert all(np.asarray(Image.open(path)).any() for path in Path("out").iterdir())


def test_a_stored_crop_whose_first_view_misses_it_opens_on_what_is_left(tilesplat, entries):
    scene = part_of(read_scene("scene.ply"))
    behind = torch.tensor(3 * scene.home.position, dtype=torch.float32)
    write_scene("crop.ply", replace(scene, means=scene.means + behind))
    assert tilesplat("render-scene", "crop.ply", "-o", "first.png").code == 0
    assert tilesplat("render-scene", "crop.ply", "--orbit", "--frames", 3, "-o", "turn").code == 0
    for path in "first.png", *Path("turn").iterdir():
        assert np.asarray(Image.open(path)).any(2).mean() > 0.1

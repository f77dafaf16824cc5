"""Every layout gives the same cameras and pixels, and flawed footage is named."""

import json
import re
import shutil

import numpy as np
import pytest

from tilesplat.splat import InputError, load_capture
from tilesplat.splat.datasets.video.load import load_footage
from tilesplat.splat.datasets.video.sources import MissingFrame, synchronise

from support import rig
from support.captures import Model, Shot, save_image, write_colmap, write_transforms
from support.rig import FOCAL, HEIGHT, WIDTH, camera, photo

THREE = 0, 1, 2
LENS = "PINHOLE", WIDTH, HEIGHT, [FOCAL, FOCAL, WIDTH / 2, HEIGHT / 2]


def model(pattern, lens=LENS):
    shots = [Shot(pattern.format(i), camera(i).world_to_camera, photo(i, 0)) for i in THREE]
    return Model(shots, np.zeros((1, 3)), np.zeros((1, 3), np.uint8), {7: lens})


def write_frames(root, pattern, numbers=(9, 10, 11)):
    for index in THREE:
        for frame, number in enumerate(numbers):
            save_image(root / pattern.format(index, number), photo(index, frame))


def write_poses_bounds(folder):
    rows = []
    for index in THREE:
        right, down, forward = camera(index).rotation
        columns = down, right, -forward, camera(index).position, [2 * HEIGHT, 2 * WIDTH, 2 * FOCAL]
        rows.append([*np.stack(columns, 1).ravel(), 1, 9])
    np.save(folder / "poses_bounds.npy", rows)


def assert_same(loaded, indices, frames=3, start=0):
    assert len(loaded) == frames
    for frame, views in zip(range(start, frames), loaded.frames(start), strict=True):
        for index, view in zip(indices, views, strict=True):
            np.testing.assert_array_equal(view.pixels, photo(index, frame))
            np.testing.assert_allclose(view.camera.intrinsics, camera(index).intrinsics)
            pose = camera(index).world_to_camera
            np.testing.assert_allclose(view.camera.world_to_camera, pose, atol=1e-9)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for index, name in zip(THREE, ("cam00", "cam01", "cam05"), strict=True):
        rig.write_video(folder / f"{name}.mp4", index, range(3))
    write_poses_bounds(folder)
    return folder


@pytest.fixture
def folders(tmp_path):
    write_frames(tmp_path, "frames/cam{}/f{}.png")
    return write_colmap(tmp_path, model("cam{}.jpg"), photos=None)


def test_the_panoptic_layout_keeps_its_test_cameras_and_points(tmp_path):
    loaded = load_footage(rig.write_panoptic(tmp_path, 3), hold_out=True)
    assert_same(loaded, range(rig.CAMERAS))
    assert [view.name for view in loaded.first.held_out_views] == [str(rig.HELD_OUT)]
    np.testing.assert_allclose(loaded.first.points, rig.seeds()[0], atol=1e-5)
    assert loaded.fps is None and not load_footage(tmp_path, frames=1).first.held_out_views


def test_neural_3d_video_pairs_rows_with_the_videos_that_exist(videos):
    loaded = load_footage(videos, hold_out=True)
    assert_same(loaded, THREE, start=1)
    assert [view.name for view in loaded.first.held_out_views] == ["cam00"] and loaded.fps == 25


@pytest.mark.parametrize("write", [write_transforms, write_colmap])
@pytest.mark.parametrize(
    ("listed", "stored"),
    [
        ("cam{}.png", "cam{}/f{}.png"),
        ("cam{}.png", "cam{0}/images/{1}_cam{0}.png"),
        ("cam{}_0009.png", "frames/cam{}/{:04}.png"),
        ("cam{}/9.png", "images/cam{}/{}.png"),
    ],
)
def test_a_models_images_name_folders_of_frames_in_the_order_of_their_numbers(
    tmp_path, write, listed, stored
):
    write_frames(write(tmp_path, model(listed)), stored)
    assert_same(load_footage(tmp_path), THREE)


def test_a_models_images_name_videos(tmp_path, videos):
    shutil.copytree(videos, tmp_path / "videos")
    loaded = load_footage(write_colmap(tmp_path, model("cam0{}.png"), photos=None), frames=2)
    assert_same(loaded, (0, 1), frames=2)
    assert "found for cam02.png" in loaded.first.notes[0]


def test_frames_are_undistorted_shrunk_and_masked_as_photos_are(tmp_path):
    lens = "SIMPLE_RADIAL", WIDTH, HEIGHT, [FOCAL, WIDTH / 2, HEIGHT / 2, 0.1]
    write_frames(write_colmap(tmp_path, model("cam{}.png", lens)), "cam{}/{}.png")
    save_image(tmp_path / "masks/cam1.png", np.tri(HEIGHT, WIDTH, dtype=np.uint8) * 255)
    found, expected = load_footage(tmp_path, max_side=40), load_capture(tmp_path, downscale=2)
    for ours, theirs in zip(next(found.frames(0)), expected.views, strict=True):
        np.testing.assert_array_equal(ours.pixels, theirs.pixels)
        np.testing.assert_array_equal(ours.mask, theirs.mask)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.unlink(), "cam1 lacks it"),
        (lambda path: path.write_bytes(path.read_bytes()[:900]), "f10.png cannot be read"),
        (lambda path: save_image(path, photo(1, 1)[:40]), "f10.png is 64x40, not 64x48"),
    ],
)
def test_a_lost_frame_is_named_and_shifts_no_other(folders, damage, reason):
    damage(folders / "frames/cam1/f10.png")
    _, middle, last = load_footage(folders).frames(0)
    assert isinstance(middle[1], MissingFrame) and reason in middle[1].reason
    np.testing.assert_array_equal(last[1].pixels, photo(1, 2))


def test_a_camera_with_no_first_frame_is_left_out(folders):
    (folders / "frames/cam0/f9.png").write_bytes(b"")
    loaded = load_footage(folders)
    assert_same(loaded, (1, 2))
    assert "Camera cam0 is left out" in loaded.first.notes[0]


@pytest.mark.parametrize(
    ("numbers", "expected", "note"),
    [
        ([[0, 1, 2], [0, 1, 2], [0, 1]], [0, 1, None], "but c has 2"),
        ([[0, 1], [0, 1], [0, 1, 2]], [0, 1], "but c has 3"),
        ([[0, 1, 2], [0, 1, 2], [1, 2]], [None, 1, 2], "but c has 2"),
        ([[0, 1, 2], [0, 1, 2], [1, 2, 3]], [1, 2, 3], "matched in order"),
        ([[0, 1, 2], [70, 71, 72], [40, 41]], [40, 41, None], "matched in order"),
        ([[0, 2, 4, 10]] * 3, [0, 2, 4, 10], "jump from 4 to 10"),
    ],
)
def test_cameras_are_matched_by_number_or_else_in_order(numbers, expected, note):
    notes = []
    assert synchronise(dict(zip("abc", numbers, strict=True)), notes)["c"] == expected
    assert note in " ".join(notes)


def _true_for_a_size(folder):
    path = folder / "poses_bounds.npy"
    path.write_bytes(path.read_bytes().replace(b", 17), }  ", b", True), }"))


def _cut_video(folder):
    rig.write_video(path := folder / "cam01.mp4", 1, [0, 1, 2] * 4)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "cam05.mp4").unlink(), "has 3 poses, but 2 videos"),
        (lambda f: np.save(f / "poses_bounds.npy", np.ones((3, 17))), "not a rotation"),
        (lambda f: np.save(f / "poses_bounds.npy", np.array([{}])), "not a NumPy array"),
        (_true_for_a_size, "not a NumPy array"),
        (lambda f: (f / "poses_bounds.npy").unlink(), "holds no camera poses"),
    ],
)
def test_flawed_videos_are_refused_by_name(tmp_path, videos, damage, message):
    damage(shutil.copytree(videos, tmp_path / "copy"))
    with pytest.raises(InputError, match=message):
        load_footage(tmp_path / "copy")


def _nan_row(folder):
    rows = np.load(folder / "poses_bounds.npy")
    rows[1, 3] = np.nan
    np.save(folder / "poses_bounds.npy", rows)


def assert_cam1_is_left_out(loaded, message):
    assert_same(loaded, (0, 2))
    assert any(re.match(f"Camera cam0?1 is left out: .*{message}", n) for n in loaded.first.notes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "cam01.mp4").write_text("text"), "cam01.mp4: cannot be read as a video"),
        (lambda f: rig.write_video(f / "cam01.mp4", 1, [0], 50), "has 50 frames a second"),
        (_cut_video, "cam01.mp4: is damaged: . of its 12 frames"),
        (_nan_row, "row 1 is not a rotation"),
    ],
)
def test_one_flawed_video_costs_its_own_camera(tmp_path, videos, damage, message):
    damage(shutil.copytree(videos, tmp_path / "copy"))
    assert_cam1_is_left_out(load_footage(tmp_path / "copy"), message)


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("frames/cam{}/f9.png", 30, "f9.png: is 64x30, but camera"),
        ("frames/cam{}/f09.png", HEIGHT, "same frame number as f09.png"),
        ("masks/cam{}.png", 30, "this mask is 64x30"),
    ],
)
def test_one_flawed_folder_is_left_out_and_most_are_refused(folders, name, rows, message):
    save_image(folders / name.format(1), photo(1, 0)[:rows])
    assert_cam1_is_left_out(load_footage(folders), message)
    save_image(folders / name.format(2), photo(2, 0)[:rows])
    with pytest.raises(InputError, match=f"{message}.* Of its 3 cameras, 2 cannot"):
        load_footage(folders)


def test_a_stray_picture_is_no_frame(folders):
    save_image(folders / "frames/cam1/cover.png", photo(0, 0))
    assert_same(load_footage(folders), THREE)


def test_a_model_without_frames_is_refused(folders):
    shutil.rmtree(folders / "frames")
    with pytest.raises(InputError, match=r"none of its images has a video.*\n.*train-scene"):
        load_footage(folders)


def test_one_bad_camera_of_a_model_or_a_panoptic_file_is_left_out(tmp_path):
    flawed = model("cam{}.png")
    flawed.shots[1].camera, flawed.cameras[8] = 8, (*LENS[:3], [np.nan] * 4)
    write_frames(write_colmap(tmp_path / "a", flawed, photos=None), "cam{}/{}.png")
    notes = load_footage(tmp_path / "a").first.notes
    assert notes[0].startswith("Camera cam1.png is left out: cameras.bin: camera 8")
    path = rig.write_panoptic(tmp_path / "b", 2) / "train_meta.json"
    meta = json.loads(path.read_text())
    meta["k"][0][0][0][0] = np.nan
    path.write_text(json.dumps(meta))
    first = load_footage(tmp_path / "b").first
    assert len(first.views) == rig.CAMERAS - 1 and "not a number" in first.notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda meta: meta.pop("k"), "has no 'k'"),
        (lambda meta: meta["fn"].pop(), "is malformed"),
        (lambda meta: meta["w2c"][1].reverse(), "another pose or lens in frame 1"),
    ],
)
def test_a_flawed_panoptic_file_is_refused(tmp_path, change, message):
    path = rig.write_panoptic(tmp_path, 2) / "train_meta.json"
    change(meta := json.loads(path.read_text()))
    path.write_text(json.dumps(meta))
    with pytest.raises(InputError, match=f"train_meta.json: .*{message}"):
        load_footage(tmp_path)


def test_a_very_wide_lens_gives_the_faces_that_its_photos_do(tmp_path):
    lens = "OPENCV_FISHEYE", WIDTH, HEIGHT, [25, 25, WIDTH / 2, HEIGHT / 2, 0, 0, 0, 0]
    write_frames(write_colmap(tmp_path, model("cam{}.png", lens)), "cam{}/{}.png")
    found, expected = load_footage(tmp_path, hold_out=True), load_capture(tmp_path, hold_out=True)
    assert len(expected.views) > 3
    for ours, theirs in zip(found.first.views, expected.views, strict=True):
        assert (f"{ours.name}.png", ours.held_out) == (theirs.name, theirs.held_out)
        np.testing.assert_allclose(ours.camera.world_to_camera, theirs.camera.world_to_camera)
        np.testing.assert_array_equal(ours.pixels, theirs.pixels)


def test_a_frame_named_in_a_legacy_code_page_is_refused_by_that_cause(tmp_path):
    rig.write_panoptic(tmp_path, 1)
    path = tmp_path / "train_meta.json"
    meta = json.loads(path.read_text())
    meta["fn"][0][0] = "café/000000.png"
    path.write_bytes(json.dumps(meta, ensure_ascii=False).encode("cp1252"))
    with pytest.raises(InputError, match=r"train_meta.json: is not UTF-8.*caf\ufffd"):
        load_footage(tmp_path)


def test_frames_must_be_a_count(tmp_path):
    with pytest.raises(InputError, match=r"frames: range\(0, 3\) is out of range"):
        load_footage(tmp_path, frames=range(3))

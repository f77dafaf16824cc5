import json
import math
import re

import numpy as np
import pytest

from tilesplat.splat import InputError, load_capture

from support.captures import (
    assert_same_views,
    make_model,
    save_image,
    write_colmap,
    write_transforms,
)


def test_cameras_are_converted_from_opengl_axes(tmp_path):
    model = make_model()
    assert_same_views(load_capture(write_transforms(tmp_path, model)), model)
    assert_same_views(load_capture(tmp_path / "transforms.json"), model)


def test_backslashes_missing_extensions_and_a_bom_change_nothing(tmp_path):

    def respell(document):
        paths = ["images\\000.png", "./images/001", "images/002.PNG", f"{tmp_path}/images/003.png"]
        for frame, path in zip(document["frames"], paths, strict=True):
            frame["file_path"] = path

    model = make_model()
    path = write_transforms(tmp_path, model, respell) / "transforms.json"
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert_same_views(load_capture(tmp_path), model)


def test_a_frame_overrides_the_shared_intrinsics(tmp_path):
    model = make_model()
    model.cameras[1] = ("PINHOLE", 30, 40, [61, 52, 3, 16])
    model.shots[1].camera, model.shots[1].pixels = 1, np.zeros((40, 30, 3), np.uint8)
    write_transforms(tmp_path, model, lambda d: d["frames"][1].update(w=30.0, h=40, fl_x=61, cx=3))
    assert_same_views(load_capture(tmp_path), model)


def test_uniform_scale_in_a_pose_is_removed(tmp_path):
    def scale(document):
        frame = document["frames"][0]
        frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * [3, 3, 3, 1]).tolist()

    model = make_model()
    assert_same_views(load_capture(write_transforms(tmp_path, model, scale)), model)


def test_nerf_synthetic_holds_out_its_own_test_file(tmp_path):
    source = write_transforms(tmp_path, make_model()) / "transforms.json"
    frames = json.loads(source.read_text())["frames"]
    source.unlink()
    for split, part in (("train", frames[:3]), ("test", frames[3:])):
        document = {"camera_angle_x": 2 * math.atan(0.25), "frames": part}
        (tmp_path / f"transforms_{split}.json").write_text(json.dumps(document))
    capture = load_capture(tmp_path, hold_out=True)
    assert [view.name for view in capture.held_out_views] == ["003.png"]
    np.testing.assert_allclose(capture.views[0].camera.intrinsics[:2], [[80, 0, 20], [0, 80, 15]])
    assert len(load_capture(tmp_path).training_views) == 4


def test_nerfstudio_holds_out_its_test_filenames(tmp_path):
    write_transforms(
        tmp_path, make_model(), lambda d: d.update(test_filenames=["./images/002.png"])
    )
    capture = load_capture(tmp_path, hold_out=True)
    assert [view.name for view in capture.held_out_views] == ["002.png"]


def test_absent_masks_and_points_are_noted(tmp_path):

    def name_files(document):
        document["ply_file_path"] = "gone.ply"
        document["frames"][0]["mask_path"] = "m\\first.png"
        document["frames"][1]["mask_path"] = "m/gone.png"

    mask = np.tri(30, 40, dtype=np.uint8) * 255
    save_image(tmp_path / "m/first.png", mask)
    capture = load_capture(write_transforms(tmp_path, make_model(), name_files))
    np.testing.assert_array_equal(capture.views[0].mask, mask)
    assert capture.views[1].mask is None
    notes = " ".join(capture.notes)
    assert "gone.ply" in notes and "used whole: 001.png" in notes


def test_names_are_unique_and_stay_inside_a_folder(tmp_path):
    def relist(document):
        paths = ["../a.png", "a.png", "./a.png", "images/003.png"]
        for frame, path in zip(document["frames"], paths, strict=True):
            frame["file_path"] = path

    model = make_model()
    save_image(tmp_path / "a.png", model.shots[0].pixels)
    save_image(tmp_path / "capture/a.png", model.shots[1].pixels)
    capture = load_capture(write_transforms(tmp_path / "capture", model, relist))
    assert [view.name for view in capture.views] == ["003.png", "a.png", "a_2.png"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ftheta_p1": 0.01}, "unknown camera model FTHETA"),
        ({"camera_model": "ORTHOPHOTO"}, "unknown camera model ORTHOPHOTO"),
        ({"fl_x": "50 mm"}, "fl_x"),
        ({"fl_x": -1}, "fl_x"),
        ({"transform_matrix": [[math.nan] * 4] * 4}, "finite numbers"),
        ({"transform_matrix": np.diag([1, 1, -1, 1]).tolist()}, "mirrors"),
        ({"transform_matrix": np.diag([1, 2, 1, 1]).tolist()}, "stretches"),
        ({"transform_matrix": np.zeros((4, 4)).tolist()}, "stretches"),
        (
            {"transform_matrix": (np.eye(4) + np.eye(4, k=3) + np.eye(4, k=-3)).tolist()},
            "transposed",
        ),
    ],
)
def test_bad_frame_is_skipped_by_name_and_refused_if_it_is_all_there_is(tmp_path, change, message):
    model = make_model()
    write_transforms(tmp_path, model, lambda document: document["frames"][2].update(change))
    capture, said = load_capture(tmp_path), rf"transforms\.json: frame 2 \(images/002.*{message}"
    del model.shots[2]
    assert_same_views(capture, model)
    assert any(re.match(rf"Skipped 002\.png \({said}", note) for note in capture.notes)
    if message != "mirrors":  # if all do, they are of a left-handed world
        write_transforms(tmp_path, make_model(1), lambda d: d["frames"][0].update(change))
        with pytest.raises(InputError, match=rf"frame 0 \(images/000.*{message}"):
            load_capture(tmp_path)


@pytest.mark.parametrize("text", ["", "{", "[]", "{}", '{"frames": []}', "[" * 5000])
def test_file_that_lists_no_frames_is_refused(tmp_path, text):
    (tmp_path / "transforms.json").write_text(text)
    with pytest.raises(InputError, match=r"transforms\.json"):
        load_capture(tmp_path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "value", [None, True, 0, 1e14, 10**400, "", "/", "\0", "x" * 300, "\ud800", [], [[]], {"a": 1}]
)
def test_any_value_in_any_field_loads_or_raises_input_error(tmp_path, value):
    path = write_transforms(tmp_path, make_model(2)) / "transforms.json"
    original = path.read_text()
    shared = "frames w fl_x cx k1 k4 p1 camera_model distortion_params ply_file_path test_filenames"
    for key in (*shared.split(), "file_path", "mask_path", "transform_matrix"):
        document = json.loads(original)
        (document if key in shared.split() else document["frames"][0])[key] = value
        path.write_text(json.dumps(document))
        try:
            load_capture(tmp_path)
        except InputError as error:
            assert error.remedy


@pytest.mark.parametrize(
    ("lists", "training", "held_out"),
    [
        ({"train": [0, 1], "val": [2], "test": [3]}, [0, 1], [3]),
        ({"train": [0, 1, 3]}, [0, 1, 3], [2]),
        ({"train": [0, 1, 2, 3], "val": [0, 1, 2, 3]}, [1, 2, 3], [0]),
    ],
)
def test_nerfstudio_trains_on_its_own_list(tmp_path, lists, training, held_out):
    fields = {f"{k}_filenames": [f"images/{i:03}.png" for i in v] for k, v in lists.items()}
    write_transforms(tmp_path, make_model(), lambda document: document.update(fields))
    capture = load_capture(tmp_path, hold_out=True)
    assert [int(view.name[:3]) for view in capture.training_views] == training
    assert [int(view.name[:3]) for view in capture.held_out_views] == held_out
    assert len(load_capture(tmp_path).training_views) == 4


def test_nerfstudio_without_a_cloud_takes_the_points_of_its_colmap_model(tmp_path):
    model, moved = make_model(), [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 2]]
    write_colmap(tmp_path, model, at="colmap/sparse/0")
    write_transforms(tmp_path, model, lambda document: document.update(applied_transform=moved))
    x, y, z = model.points.T
    np.testing.assert_allclose(load_capture(tmp_path).points.T, [x, z, 2 - y], atol=1e-6)

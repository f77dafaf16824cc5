"""What a capture's files state is honoured, in the forms that their writers use."""

import json
import math

import numpy as np
import pytest
from PIL import Image, ImageOps

from tilesplat.splat import InputError, load_capture
from tilesplat.splat.datasets.demo import write_demo_capture
from tilesplat.splat.datasets.images.views import view_pixels

from support.captures import (
    assert_same_views,
    make_model,
    save_image,
    write_colmap,
    write_transforms,
)


def each_matrix(change):
    def edit(document):
        for frame in document["frames"]:
            frame["transform_matrix"] = change(np.array(frame["transform_matrix"])).tolist()

    return edit


def blurred(document):
    for frame in document["frames"]:
        matrix, step = np.array(frame.pop("transform_matrix")), np.eye(4, k=3)
        frame["transform_matrix_start"] = (matrix - step).tolist()
        frame["transform_matrix_end"] = (matrix + step).tolist()


def renamed(document):
    for usual, other in {"fl_x": "fx", "fl_y": "fy", "w": "width", "h": "height"}.items():
        document[other] = document.pop(usual)


def as_matrix(document):
    fx, fy, cx, cy = map(document.pop, ("fl_x", "fl_y", "cx", "cy"))
    for frame in document["frames"]:
        frame["intrinsic_matrix"] = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]


def overridden(document):
    document.update(fl_x=999, k1=0.3)
    for frame in document["frames"]:
        frame.update(camera_angle_x=2 * math.atan(20 / 50), distortion_params=["0"] * 6)


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(each_matrix(lambda m: m.astype(str)), id="quoted"),
        pytest.param(each_matrix(lambda m: m.T), id="transposed"),
        pytest.param(each_matrix(lambda m: m[:3].T), id="4x3"),
        pytest.param(each_matrix(lambda m: m.ravel()), id="flat"),
        pytest.param(each_matrix(lambda m: m[:3].ravel()), id="flat 3x4"),
        pytest.param(each_matrix(lambda m: m.T.ravel()), id="column-major"),
        pytest.param(each_matrix(lambda m: np.diag([1, 1, -1, 1]) @ m), id="left-handed"),
        pytest.param(lambda d: d.update(is_fisheye="false", latlong="False"), id="quoted flags"),
        pytest.param(
            lambda d: d.update(w=None, h=60, fl_x=100, fl_y=104, cx=38, cy=32), id="one side"
        ),
        blurred,
        renamed,
        as_matrix,
        overridden,
    ],
)
def test_other_forms_of_a_transforms_file_give_the_same_views(tmp_path, edit):
    model = make_model()
    assert_same_views(load_capture(write_transforms(tmp_path, model, edit)), model)


def test_a_left_handed_world_takes_its_seeds_and_its_up_along(tmp_path):
    def edit(document):
        each_matrix(lambda m: np.diag([1, 1, -1, 1]) @ m)(document)
        document.update(up=[0, 3, -4], ply_file_path="a.ply")

    header = "ply\nformat ascii 1.0\nelement vertex 1\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    (tmp_path / "a.ply").write_text(header + "end_header\n1 2 3\n")
    capture = load_capture(write_transforms(tmp_path, make_model(), edit))
    assert capture.points.tolist() == [[1, 2, -3]] and capture.up == (0, 0.6, 0.8)
    assert "left-handed" in capture.notes[0]


def test_k5_and_k6_mean_the_rational_model(tmp_path):
    write_transforms(tmp_path, make_model(1), lambda document: document.update(k4=0.1, k5=0.2))
    lens = load_capture(tmp_path).views[0].virtual_camera.lens
    expected = 19 + 50 * 0.5 / (1 + 0.1 * 0.5**2 + 0.2 * 0.5**4)
    assert lens.project(np.array([[0.5, 0, 1]]))[0, 0] == pytest.approx(expected)


def test_a_comma_after_the_last_frame_is_accepted(tmp_path):
    path = write_transforms(tmp_path, model := make_model()) / "transforms.json"
    path.write_text(json.dumps(json.loads(path.read_text())).replace("}]}", "}, // nan\n]}"))
    assert_same_views(load_capture(tmp_path), model)


def test_test_frames_are_the_test_split_and_times_are_noted(tmp_path):
    def edit(document):
        for index, frame in enumerate(document["frames"]):
            frame["time"] = index / 3
        document["test_frames"] = [document["frames"].pop(2)]

    capture = load_capture(write_transforms(tmp_path, make_model(), edit), hold_out=True)
    assert [view.held_out for view in capture.views] == [False, False, True, False]
    assert "one still scene" in capture.notes[0]


def test_instant_ngps_transparent_white_and_dynamic_masks(tmp_path):
    model, hidden = make_model(), np.tri(30, 40, dtype=bool)
    model.shots[0].pixels[hidden] = 255
    save_image(tmp_path / "images/dynamic_mask_001.png", hidden)
    write_transforms(tmp_path, model, lambda document: document.update(white_transparent=True))
    first, second, *_ = load_capture(tmp_path).views
    assert not first.pixels[hidden].any() and (first.pixels[~hidden, 3] == 255).all()
    np.testing.assert_array_equal(second.mask, ~hidden * 255)


def test_a_named_mask_that_is_left_only_as_a_reduced_copy_is_used(tmp_path):
    save_image(tmp_path / "masks_2/000.png", mask := np.tri(15, 20, dtype=np.uint8) * 255)
    write_transforms(
        tmp_path, make_model(), lambda d: d["frames"][0].update(mask_path="masks/0.png")
    )
    np.testing.assert_array_equal(load_capture(tmp_path, downscale=2).views[0].mask, mask)


def test_a_stated_crop_radius_masks_the_rim_of_a_fisheye(tmp_path):
    fields = {"camera_model": "OPENCV_FISHEYE", "fisheye_crop_radius": 12}
    view = load_capture(
        write_transforms(tmp_path, make_model(1), lambda d: d.update(fields))
    ).views[0]
    rows, columns = np.nonzero(view.mask)
    assert 8 < np.hypot(columns + 0.5 - view.camera.cx, rows + 0.5 - view.camera.cy).max() < 12


def sized(folder, camera, *photos, text=False):
    model = make_model(len(photos))
    model.cameras[7] = ("PINHOLE", *camera)
    for shot, (width, height) in zip(model.shots, photos, strict=True):
        shot.pixels = np.zeros((height, width, 3), np.uint8)
    return write_colmap(folder, model, text=text)


@pytest.mark.parametrize(
    ("camera", "photo", "expected"),
    [
        pytest.param((50, 33, [40, 39.6, 25, 16.5]), (600, 400), [480, 480, 300, 200], id="small"),
        pytest.param((518, 350, [518, 525, 259, 175]), (600, 400), [600, 600, 300, 200], id="VGGT"),
        pytest.param((512, 336, [512, 512, 256, 168]), (600, 400), [600, 600, 300, 200], id="crop"),
        pytest.param((640, 368, [450, 460, 320, 184]), (640, 360), [450, 450, 320, 180], id="up"),
        pytest.param((299.5, 200.0, [9, 9, 150, 99]), (300, 200), [9, 9, 150, 99], id="fraction"),
    ],
)
def test_a_camera_whose_size_a_solver_rounded_is_fitted_to_its_photo(
    tmp_path, camera, photo, expected
):
    found = load_capture(sized(tmp_path, camera, photo, text=True)).views[0].camera
    np.testing.assert_allclose([found.fx, found.fy, found.cx, found.cy], expected)


def test_a_crop_after_solving_does_not_pass_for_rounding(tmp_path):
    camera = 640, 480, [500, 500, 320, 240]
    with pytest.raises(InputError, match="cropped"):
        load_capture(sized(tmp_path / "all", camera, (640, 472)))
    capture = load_capture(sized(tmp_path / "one", camera, (1280, 960), (1280, 960), (1280, 948)))
    assert len(capture.views) == 2 and "Skipped 002.png" in capture.notes[0]


def tagged(tag):
    (exif := Image.Exif())[0x0112] = tag
    return exif


@pytest.mark.parametrize("solved_upright", [True, False])
@pytest.mark.parametrize(("tag", "width"), [(2, 64), (3, 64), (4, 64), (6, 48)])
def test_seeds_tell_an_orientation_that_the_size_does_not(tmp_path, tag, width, solved_upright):
    write_demo_capture(tmp_path, views=6, width=width, height=48, points=600)
    expected = load_capture(tmp_path).views
    for view in expected[:4]:
        stored = Image.fromarray(view.pixels)
        if solved_upright:
            stored.getexif()[0x0112] = {6: 8}.get(tag, tag)
            stored = ImageOps.exif_transpose(stored)
        save_image(view.path, np.array(stored), exif=tagged(tag))
    for view, wanted in zip(load_capture(tmp_path).views, expected, strict=True):
        np.testing.assert_array_equal(view.pixels, wanted.pixels)
        again = view_pixels(view.path, (width, 48), view.virtual_camera, 64)
        np.testing.assert_array_equal(again, wanted.pixels)


def test_without_seeds_a_half_turn_is_applied_if_the_quarter_turns_were(tmp_path):
    write_transforms(tmp_path, model := make_model())
    for shot, tag, turns in zip(model.shots, (6, 3), (1, 2), strict=False):
        save_image(tmp_path / "images" / shot.name, np.rot90(shot.pixels, turns), exif=tagged(tag))
    assert_same_views(load_capture(tmp_path), model)


def test_a_tagged_tiff_fits_poses_solved_on_its_stored_pixels(tmp_path):
    write_colmap(tmp_path, model := make_model())
    save_image(tmp_path / "images/000.png", model.shots[0].pixels, format="TIFF", exif=tagged(6))
    assert_same_views(load_capture(tmp_path), model)

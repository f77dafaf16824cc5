"""One bad record costs its own photo, by name, whatever the reader."""

import re

import numpy as np
import pytest

from tilesplat.splat import InputError, load_capture
from tilesplat.splat.datasets.summary import CaptureSummary

from support.captures import (
    assert_same_views,
    make_model,
    save_image,
    write_colmap,
    write_transforms,
)


def assert_only_001_is_lost(folder, model, reason):
    del model.shots[1]
    assert_same_views(capture := load_capture(folder), model)
    assert any(re.match(rf"Skipped 001\.png \(.*{reason}", note) for note in capture.notes)
    survey = CaptureSummary(folder)
    assert (survey.listed, survey.photos) == (4, 3)
    assert [re.match(rf"001\.png \(.*{reason}", one) is not None for one in survey.skipped] == [
        True
    ]


def rewrite(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.MULTILINE)
    assert count
    path.write_text(text)


def with_own_camera():
    model = make_model()
    model.shots[1].camera, model.cameras[8] = 8, ("PINHOLE", 40, 30, [61, 62, 19, 16])
    return model


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "reason"),
    [
        ("cameras", "61 62", "-nan(ind) -nan(ind)", "camera 8 .* not a number"),
        ("cameras", "61 62", "1.#INF 1.#QNAN0", "camera 8 .* not a number"),
        ("cameras", "61 62", "0 0", "focal length"),
        ("cameras", "61 62", "61", "takes fx fy cx cy"),
        ("cameras", "61 62", "61 six", "line 3: expected CAMERA_ID"),
        ("cameras", "^8 PINHOLE", "8 MYSTERY", "unknown camera model"),
        ("cameras", "^8 PINHOLE 40", "8 PINHOLE nan", "line 3"),
        ("cameras", "^8 ", "? ", "camera 8, which cameras.txt does not list"),
        ("cameras", r"\Z", "8 PINHOLE 40 30 1 1 1 1\n", "defined twice"),
        ("images", r"^4 \S+", "4 -nan(ind)", "not a rotation"),
        ("images", r"^4 \S+ \S+", "4", "line 4: expected IMAGE_ID"),
    ],
)
def test_one_bad_line_of_a_text_model(tmp_path, name, pattern, replacement, reason):
    write_colmap(tmp_path, model := with_own_camera(), text=True)
    rewrite(tmp_path / f"sparse/0/{name}.txt", pattern, replacement)
    assert_only_001_is_lost(tmp_path, model, reason)


@pytest.mark.parametrize("fault", ["camera", "pose", "unlisted"])
def test_one_bad_record_of_a_binary_model(tmp_path, fault):
    model = with_own_camera()
    if fault == "camera":
        model.cameras[8][3][0] = np.nan
    elif fault == "pose":
        model.shots[1].world_to_camera[0, 3] = np.inf
    else:
        del model.cameras[8]
    reason = {"camera": "not a number", "pose": "not a rotation", "unlisted": "not list"}[fault]
    assert_only_001_is_lost(write_colmap(tmp_path, model), model, reason)


@pytest.mark.parametrize("junk", ["-nan(ind) 2.5 -1", "1.5 2.5", "1.5 x -1"])
def test_damaged_observations_and_an_unused_camera_cost_nothing(tmp_path, junk):
    model = make_model()
    model.cameras[9] = ("PINHOLE", 0, 0, [np.nan] * 4)
    write_colmap(tmp_path, model, text=True)
    rewrite(tmp_path / "sparse/0/images.txt", r"^1\.5 2\.5 -1$", junk)
    assert_same_views(capture := load_capture(tmp_path), model)
    assert capture.notes == ()


@pytest.mark.parametrize("junk", ["3 -nan(ind) 0 0 1 1 1 0", "3 0.5", "garbage"])
def test_one_bad_point_costs_only_itself(tmp_path, junk):
    write_colmap(tmp_path, model := make_model(), text=True)
    rewrite(tmp_path / "sparse/0/points3D.txt", "^3 .*", junk)
    capture = load_capture(tmp_path)
    np.testing.assert_allclose(capture.points, np.delete(model.points, 3, 0), atol=1e-6)
    assert "Dropped 1 of 9 seed points" in capture.notes[0]


@pytest.mark.parametrize("token", ["NaN", "-nan(ind)", "nan", "-inf", "null", '"x"'])
def test_one_unreadable_number_of_a_transforms_file(tmp_path, token):
    def mark(document):
        document["frames"][1]["transform_matrix"][0][3] = 77777

    rewrite(
        write_transforms(tmp_path, model := make_model(), mark) / "transforms.json", "77777", token
    )
    assert_only_001_is_lost(tmp_path, model, "finite numbers")


def test_one_bad_row_of_llff_leaves_the_others_paired(tmp_path):
    model, rows = make_model(), []
    model.cameras[7] = ("PINHOLE", 40, 30, [50, 50, 20, 15])
    for shot in model.shots:
        save_image(tmp_path / "images" / shot.name, shot.pixels)
        right, down, forward, position = np.linalg.inv(shot.world_to_camera)[:3].T
        rows.append([*np.column_stack([down, right, -forward, position, (30, 40, 50)]).flat, 1, 9])
    rows[1][3] = np.nan
    np.save(tmp_path / "poses_bounds.npy", rows)
    assert_only_001_is_lost(tmp_path, model, "row 1 is not a rotation")


@pytest.mark.parametrize(
    ("name", "shape", "reason"),
    [
        ("images", (40, 30), "40x30, but .* is 30x40"),
        ("images", (20, 40), "40x30, but .* is 40x20"),
        ("masks", (30, 30), "mask is 30x30"),
        ("masks", None, "mask cannot be read"),
    ],
)
def test_one_photo_or_mask_of_the_wrong_shape(tmp_path, name, shape, reason):
    write_colmap(tmp_path, model := make_model())
    save_image(path := tmp_path / name / "001.png", np.ones(shape or (1, 1), np.uint8))
    if shape is None:
        path.write_bytes(b"junk")
    assert_only_001_is_lost(tmp_path, model, reason)


def test_a_mask_that_is_cut_short_costs_its_photo(tmp_path):
    write_colmap(tmp_path, model := make_model())
    save_image(path := tmp_path / "masks/001.png", model.shots[0].pixels)
    path.write_bytes(path.read_bytes()[:2000])
    del model.shots[1]
    assert_same_views(capture := load_capture(tmp_path), model)
    assert "mask cannot be read" in capture.notes[0]


def test_a_damaged_model_beside_a_sound_one_is_passed_over(tmp_path):
    write_colmap(tmp_path, model := make_model(), at="sparse/1")
    write_colmap(tmp_path, model)
    (tmp_path / "sparse/0/images.bin").write_bytes(b"junk")
    assert_same_views(capture := load_capture(tmp_path), model)
    assert "images.bin: is cut short" in capture.notes[0]


@pytest.mark.parametrize("seed", range(6))
def test_any_minority_of_bad_cameras_is_skipped_and_any_majority_refused(tmp_path, seed):
    model = make_model(7)
    bad = np.random.default_rng(seed).permutation(7)[: seed + 1]
    model.cameras[8] = ("PINHOLE", 40, 30, [np.nan] * 4)
    for index in bad:
        model.shots[index].camera = 8
    write_colmap(tmp_path, model, text=bool(seed % 2))
    if len(bad) > 3:
        with pytest.raises(InputError, match=f"camera 8 .* Of its 7 photos, {len(bad)} cannot"):
            load_capture(tmp_path)
    else:
        model.shots = [shot for shot in model.shots if shot.camera == 7]
        assert_same_views(load_capture(tmp_path), model)

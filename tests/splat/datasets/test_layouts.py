import numpy as np
import pytest

from tilesplat.splat import InputError, load_capture

from support.captures import assert_same_views, make_model, save_image, write_colmap


@pytest.mark.parametrize(
    ("at", "photos"),
    [
        ("Sparse/0", "Images"),
        ("sparse/text", "images"),
        ("sparse_text", "images"),
        ("colmap", "rgb"),
        ("distorted/sparse/0", "input"),
        ("dense/0/sparse", "dense/0/images"),
        ("garden/sparse/0", "garden/images"),
    ],
)
def test_models_are_found_where_other_tools_leave_them(tmp_path, at, photos):
    model = make_model(2)
    write_colmap(tmp_path, model, at=at, photos=photos)
    write_colmap(tmp_path / "__MACOSX", model, photos=None)
    assert_same_views(load_capture(tmp_path), model)


def test_a_model_s_file_or_its_colmap_folder_stands_for_the_capture(tmp_path):
    model = make_model(2)
    write_colmap(tmp_path, model, at="colmap/sparse/0")
    for path in "colmap", "colmap/sparse", "colmap/sparse/0/points3D.bin":
        assert_same_views(load_capture(tmp_path / path), model)


def test_the_distorted_model_is_paired_with_the_distorted_photos(tmp_path):
    model = make_model(2)
    write_colmap(tmp_path, model, at="distorted/sparse/0", photos="input")
    save_image(tmp_path / "images/000.png", np.zeros((30, 40, 3), np.uint8))
    assert_same_views(load_capture(tmp_path), model)


def test_a_folder_of_captures_names_them(tmp_path):
    for name in "garden", "room":
        write_colmap(tmp_path / name, make_model(1))
    with pytest.raises(InputError, match="several captures: garden, room"):
        load_capture(tmp_path)


def write_llff(folder, model, scale=1):
    """The poses describe photos `scale` times as large as the model's."""
    rows = []
    for shot in model.shots:
        right, down, forward, position = np.linalg.inv(shot.world_to_camera)[:3].T
        columns = down, right, -forward, position, np.array([30, 40, 50]) * scale
        rows.append([*np.column_stack(columns).ravel(), 1, 9])
        save_image(
            folder / ("images" if scale == 1 else f"images_{scale}") / shot.name, shot.pixels
        )
    np.save(folder / "poses_bounds.npy", rows)
    return folder / "poses_bounds.npy"


@pytest.mark.parametrize("scale", [1, 4])
def test_llff_rows_pair_with_the_photos_in_name_order(tmp_path, scale):
    model = make_model()
    model.cameras[7] = ("PINHOLE", 40, 30, [50, 50, 20, 15])
    write_llff(tmp_path, model, scale)
    save_image(tmp_path / "images/._000.png", model.shots[0].pixels)
    assert_same_views(load_capture(tmp_path), model)


def test_llff_that_cannot_be_paired_or_read_is_refused(tmp_path):
    path = write_llff(tmp_path, make_model())
    (tmp_path / "images/001.png").unlink()
    with pytest.raises(InputError, match="4 poses, but images/ has 3"):
        load_capture(tmp_path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="not a NumPy array"):
        load_capture(tmp_path)
    for table, cause in [
        (np.zeros((3, 16)), "rows of 17"),
        (np.full((3, 17), np.nan), "row 0"),
        (np.array([{}]), "not a NumPy array of numbers"),
    ]:
        np.save(path, table)
        with pytest.raises(InputError, match=cause):
            load_capture(path)

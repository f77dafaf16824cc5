import struct
import unicodedata

import numpy as np
import pytest

from tilesplat.splat import InputError, load_capture

from support.captures import assert_same_views, make_model, write_colmap

both_forms = pytest.mark.parametrize("text", [False, True], ids=["binary", "text"])


@both_forms
@pytest.mark.parametrize("at", ["sparse", "sparse/0", "sparse/3", "colmap/sparse/0", "."])
def test_every_layout_gives_the_same_capture(tmp_path, at, text):
    model = make_model()
    write_colmap(tmp_path, model, at=at, text=text)
    for path in (tmp_path, str(tmp_path / at)):
        capture = load_capture(path)
        assert_same_views(capture, model)
        np.testing.assert_array_equal(capture.points, model.points.astype(np.float32))
        np.testing.assert_array_equal(capture.point_colors, model.colors)
        assert capture.notes == ()


def test_photos_may_lie_beside_the_model(tmp_path):
    model = make_model()
    assert_same_views(load_capture(write_colmap(tmp_path, model, at=".", photos=".")), model)


def test_largest_model_is_chosen_and_the_rest_named(tmp_path):
    small, large = make_model(6), make_model(6)
    small.shots, large.shots = small.shots[:2], large.shots[2:]
    write_colmap(tmp_path, small, at="sparse/0")
    capture = load_capture(write_colmap(tmp_path, large, at="sparse/1", text=True))
    assert_same_views(capture, large)
    assert "sparse/1" in capture.notes[0] and "000.png, 001.png" in capture.notes[0]


@both_forms
def test_unusual_names_survive(tmp_path, text):
    model = make_model()
    names = ["café 庭 (2).jpg", "left/001.jpg", "right/001.jpg", "a b c"]
    for shot, name in zip(model.shots, names, strict=True):
        shot.name = name
    assert_same_views(load_capture(write_colmap(tmp_path / "my capture", model, text=text)), model)


def test_photos_are_found_in_another_case_or_unicode_form(tmp_path):
    model = make_model()
    model.shots[1].name = "001é.png"
    images = write_colmap(tmp_path, model) / "images"
    (images / "000.png").rename(images / "000.PNG")
    (images / "001é.png").rename(images / unicodedata.normalize("NFD", "001é.png"))
    assert len(load_capture(tmp_path).views) == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("blank_lines", [True, False])
def test_text_saved_on_windows_loses_no_view(tmp_path, encoding, blank_lines):
    model = make_model()
    for path in write_colmap(tmp_path, model, text=True).glob("sparse/0/*"):
        lines = ["" if "2.5 -1" in line else line for line in path.read_text().split("\n")]
        text = "\r\n".join(line for line in lines if line or blank_lines)
        path.write_bytes(text.encode(encoding))
    assert_same_views(load_capture(tmp_path), model)


def test_each_photo_uses_its_own_camera(tmp_path):
    model = make_model()
    model.cameras[2] = ("PINHOLE", 30, 39, [41, 42, -5, 20])
    model.shots[2].camera, model.shots[2].pixels = 2, np.zeros((39, 30, 3), np.uint8)
    assert_same_views(load_capture(write_colmap(tmp_path, model)), model)


@pytest.mark.parametrize("content", [None, b"", bytes(8)])
def test_points_come_from_a_ply_or_are_absent_when_the_model_has_none(tmp_path, content):
    points = write_colmap(tmp_path, make_model()) / "sparse/0/points3D.bin"
    points.unlink() if content is None else points.write_bytes(content)
    capture = load_capture(tmp_path)
    assert capture.points.shape == capture.point_colors.shape == (0, 3)
    assert "no seed points" in capture.notes[0]
    header = "ply\nformat ascii 1.0\nelement vertex 2\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += "".join(f"property uchar {channel}\n" for channel in ("red", "green", "blue"))
    points.with_suffix(".ply").write_text(header + "end_header\n1 2 3 4 5 6\nnan 0 0 0 0 0\n")
    capture = load_capture(tmp_path)
    assert capture.points.tolist() == [[1, 2, 3]] and capture.point_colors.tolist() == [[4, 5, 6]]


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_binary_file_cut_anywhere_is_refused(tmp_path, name):
    path = write_colmap(tmp_path, make_model()) / "sparse/0" / name
    whole = path.read_bytes()
    for damaged in (
        *(whole[:length] for length in range(1, len(whole), 7)),
        struct.pack("<Q", 1 << 60) + whole[8:],
        whole + b"x",
    ):
        path.write_bytes(damaged)
        with pytest.raises(InputError) as caught:
            load_capture(tmp_path)
        assert caught.value.source == path


def test_text_file_cut_in_mid_line_is_refused(tmp_path):
    path = write_colmap(tmp_path, make_model(), text=True) / "sparse/0/images.txt"
    text = path.read_text()
    path.write_text(text[: text.index("002.png") + 2])
    with pytest.raises(InputError, match="cut short"):
        load_capture(tmp_path)


@both_forms
@pytest.mark.filterwarnings("error")
def test_random_damage_loads_or_raises_input_error(tmp_path, text):
    random = np.random.default_rng(1)
    for path in sorted(write_colmap(tmp_path, make_model(2), text=text).glob("sparse/0/*")):
        whole = path.read_bytes()
        for _ in range(60):
            damaged = np.frombuffer(whole, np.uint8).copy()
            damaged[random.integers(len(whole), size=2)] = random.integers(256, size=2)
            path.write_bytes(damaged.tobytes())
            try:
                capture = load_capture(tmp_path)
            except InputError:
                continue
            assert np.isfinite(capture.points).all()
        path.write_bytes(whole)


@both_forms
@pytest.mark.parametrize(
    ("camera", "message"),
    [
        (("MYSTERY", 40, 30, [1]), "unknown camera model (MYSTERY|99)"),
        (("PINHOLE", 0, 30, [50, 50, 20, 15]), "size 0x30"),
        (("PINHOLE", 40, 30, [0, 50, 20, 15]), "focal length"),
        (("PINHOLE", 40, 30, [50, 50, np.nan, 15]), "not a number"),
    ],
)
def test_unusable_camera_is_refused_by_name(tmp_path, text, camera, message):
    model = make_model()
    model.cameras[7] = camera
    with pytest.raises(InputError, match=rf"cameras\.(bin|txt): camera 7 .*{message}"):
        load_capture(write_colmap(tmp_path, model, text=text))


@both_forms
def test_nan_poses_and_unlisted_cameras_in_most_records_are_refused_by_photo(tmp_path, text):
    model = make_model()
    for shot in model.shots[1:]:
        shot.world_to_camera[0, 3] = np.nan
    with pytest.raises(InputError, match=r"pose of 00[13]\.png.* Of its 4 photos, 3 cannot"):
        load_capture(write_colmap(tmp_path, model, text=text))
    model = make_model()
    for shot in model.shots[1:]:
        shot.camera = 8
    with pytest.raises(InputError, match=r"00[13]\.png was taken with camera 8"):
        load_capture(write_colmap(tmp_path, model, text=text))


def test_folder_without_a_whole_model_says_what_was_expected(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(InputError, match=r"(?s)sparse/.*transforms\.json"):
            load_capture(path)
    write_colmap(tmp_path, make_model())
    (tmp_path / "sparse/0/cameras.bin").unlink()
    with pytest.raises(InputError, match=r"neither cameras\.bin"):
        load_capture(tmp_path)
    (tmp_path / "sparse/0/images.bin").unlink()
    with pytest.raises(InputError, match="photos but no camera poses"):
        load_capture(tmp_path)

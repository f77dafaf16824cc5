"""Text inputs as other systems and editors save them."""

import json
import re

import numpy as np
import pytest

from tilesplat.codec import write_cameras
from tilesplat.codec.cameras_json import read_cameras
from tilesplat.splat import InputError, load_capture

from support.captures import assert_same_views, make_model, write_colmap, write_transforms

SPELLINGS = {
    "crlf and bom": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: re.sub(r"(?<=\d)\n(?=[-\d])|(?<=,)\n", "\n\n \n", text).encode(),
    "tabs": lambda text: re.sub(r"(?<=\d) (?=[-\d])", "\t", text).encode(),
    "wide gaps": lambda text: re.sub(r"(?<=\d)( |\n)", r"  \1", text).encode(),
    "lower case": lambda text: text.replace("PINHOLE", "pinhole").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def model():
    model = make_model(2)
    model.points = model.points.astype(np.float32).astype(float)
    return model


def write_with_cloud(folder, model):
    fields = {"ply_file_path": "cloud.ply", "camera_model": "PINHOLE"}
    write_transforms(folder, model, lambda document: document.update(fields))
    header = ["ply", "format ascii 1.0", f"element vertex {len(model.points)}"]
    header += [*(f"property float {axis}" for axis in "xyz"), "end_header"]
    rows = [" ".join(map(str, point)) for point in model.points]
    (folder / "cloud.ply").write_text("\n".join([*header, *rows, ""]))
    return folder


@pytest.mark.parametrize("respell", SPELLINGS.values(), ids=SPELLINGS)
def test_every_text_input_gives_the_same_result(tmp_path, model, respell):
    folders = (
        write_colmap(tmp_path / "a", model, text=True),
        write_with_cloud(tmp_path / "b", model),
    )
    write_cameras(tmp_path / "cameras.json", load_capture(folders[0]).views)
    for path in tmp_path.rglob("*"):
        if path.suffix in (".txt", ".json", ".ply"):
            path.write_bytes(respell(path.read_text()))
    for capture in map(load_capture, folders):
        assert_same_views(capture, model)
        np.testing.assert_array_equal(capture.points, model.points)
    for one, shot in zip(read_cameras(tmp_path / "cameras.json"), model.shots, strict=True):
        np.testing.assert_allclose(one.camera.world_to_camera, shot.world_to_camera, atol=1e-9)


def test_transforms_may_have_comments_and_quoted_numbers(tmp_path, model):
    path = write_transforms(tmp_path, model, lambda d: d.update(w="40")) / "transforms.json"
    text = json.dumps(json.loads(path.read_text())).replace("images/", "images//")
    path.write_text('// the "first" try\n' + text.replace('"h"', '/* in\npixels */ "h"'))
    assert_same_views(load_capture(tmp_path), model)


@pytest.mark.parametrize("name", ["cameras.txt", "images.txt", "points3D.txt"])
@pytest.mark.parametrize(("old", "new"), [(" ", ","), (" ", ";"), (r"(?<=\d)\.(?=\d)", ",")])
def test_other_separators_are_refused_with_their_line(tmp_path, model, name, old, new):
    model.cameras[7][3][0] = 50.5
    path = write_colmap(tmp_path, model, text=True) / "sparse/0" / name
    path.write_text(re.sub(old, new, path.read_text()))
    with pytest.raises(InputError, match=rf"{name}: line 2: expected .* found .*{new}"):
        load_capture(tmp_path)


def test_a_legacy_code_page_is_harmless_in_a_comment_and_refused_in_a_name(tmp_path, model):
    model.shots[1].name = "café.png"
    path = write_colmap(tmp_path, model, text=True) / "sparse/0/images.txt"
    text = path.read_text("utf-8")
    path.write_bytes("# Modèle\n".encode("cp1252") + text.encode())
    assert_same_views(load_capture(tmp_path), model)
    path.write_bytes(text.encode("cp1252"))
    with pytest.raises(InputError, match=r"images.txt: is not UTF-8.*caf\ufffd.png.\nSave it as"):
        load_capture(tmp_path)


def test_json_that_a_legacy_code_page_spoils_is_refused_by_that_cause(tmp_path, model):
    path = write_transforms(tmp_path, model) / "transforms.json"
    path.write_bytes(path.read_text("utf-8").replace("001", "表").encode("shift_jis"))
    with pytest.raises(InputError, match=r"transforms.json: is not UTF-8.*\nSave it as UTF-8"):
        load_capture(tmp_path)


@pytest.mark.parametrize("name", ["downscale", "max_side"])
def test_a_size_given_as_text_is_refused_by_name(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}: '8' is out of range"):
        load_capture(tmp_path, **{name: "8"})


def test_printing_a_capture_leaves_out_its_photos(tmp_path, model):
    capture = load_capture(write_colmap(tmp_path, model))
    assert "views" not in repr(capture) and "pixels" not in repr(capture.views[0])


def test_utf_16_that_ends_inside_a_character_is_refused(tmp_path, model):
    path = write_colmap(tmp_path, model, text=True) / "sparse/0/cameras.txt"
    path.write_bytes(path.read_text().encode("utf-16")[:-1])
    with pytest.raises(InputError, match=r"cameras.txt: is not valid UTF-16"):
        load_capture(tmp_path)

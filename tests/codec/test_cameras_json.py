import json
import re
import shutil

import numpy as np
import pytest

from tilesplat.codec import read_scene, write_cameras, write_scene
from tilesplat.codec.cameras_json import cameras_beside, given_cameras, read_cameras
from tilesplat.codec.opening import cameras_for
from tilesplat.splat import InputError, load_capture
from tilesplat.splat.datasets.images.views import view_pixels

from support.captures import make_model, write_colmap, write_transforms
from support.room import fisheye, panorama, room_model
from support.scene_files import landscape

ZERO = (0.0, 0.0, 0.0)
ORIGINAL = dict(
    id=0,
    img_name="DSC01",
    width=40,
    height=30,
    position=[1, 2, 3],
    rotation=[[0, 0, 1], [1, 0, 0], [0, 1, 0]],
    fx=50,
    fy=52,
)


def assert_same_cameras(found, views):
    assert [one.name for one in found] == [view.name for view in views]
    for one, view in zip(found, views, strict=True):
        ours, theirs = one.camera, view.camera
        np.testing.assert_allclose(ours.world_to_camera, theirs.world_to_camera, atol=1e-8)
        np.testing.assert_allclose(ours.intrinsics, theirs.intrinsics)
        assert (ours.width, ours.height) == (theirs.width, theirs.height)


def test_entries_hold_camera_to_world_poses_photos_and_the_split(tmp_path):
    model = make_model(2)
    model.shots[1].name = "café 庭.png"
    capture = load_capture(write_colmap(tmp_path, model), hold_out=True)
    write_cameras(tmp_path / "cameras.json", capture.views)
    entries = json.loads((tmp_path / "cameras.json").read_bytes())
    for index, (entry, shot) in enumerate(zip(entries, model.shots, strict=True)):
        camera_to_world = np.column_stack([entry.pop("rotation"), entry.pop("position")])
        expected = np.linalg.inv(shot.world_to_camera)[:3]
        np.testing.assert_allclose(camera_to_world, expected, atol=1e-12)
        assert entry == {
            **dict(id=index, img_name=shot.name, width=40, height=30, fx=50, fy=52, cx=19, cy=16),
            **dict(photo=str(tmp_path / "images" / shot.name), held_out=index == 0),
        }


def test_what_is_written_is_found_beside_the_scene_or_by_name(tiny, tmp_path):
    scene = tmp_path / "scene.ply"
    assert cameras_beside(scene) is None
    write_cameras(tmp_path / "cameras.json", tiny.views)
    renamed = shutil.copy(tmp_path / "cameras.json", tmp_path / "other.json")
    for given in cameras_beside(scene), tmp_path, renamed:
        source, found = given_cameras(given, ZERO)
        assert source == (renamed if given == renamed else tmp_path / "cameras.json")
        assert_same_cameras(found, tiny.views)
        assert [(c.photo, c.held_out) for c in found] == [(v.path, v.held_out) for v in tiny.views]


def test_the_original_list_is_read_from_the_original_layout(tmp_path):
    (tmp_path / "cameras.json").write_text(json.dumps([ORIGINAL]))
    [found] = read_cameras(cameras_beside(tmp_path / "point_cloud/iteration_7000/point_cloud.ply"))
    assert (found.name, found.photo, found.held_out) == ("DSC01", None, False)
    pixel, depth = found.camera.project(np.array([3.0, 2, 3]))  # straight ahead
    assert (pixel.tolist(), depth) == ([20, 15], 2)


@pytest.mark.parametrize("write", [write_colmap, write_transforms])
def test_a_georeferenced_capture_gives_the_cameras_that_it_trains_with(tmp_path, write):
    model, shift = make_model(), np.array([5e5, 5e6, 100])
    model.points += shift
    for shot in model.shots:
        shot.world_to_camera[:3, 3] -= shot.world_to_camera[:3, :3] @ shift
    capture = load_capture(write(tmp_path, model))
    assert any(capture.origin)
    assert_same_cameras(given_cameras(tmp_path, capture.origin)[1], capture.views)


def test_a_model_without_photos_still_gives_cameras(tmp_path):
    write_colmap(tmp_path, make_model(), photos=None)
    assert [one.photo for one in given_cameras(tmp_path, ZERO)[1]] == [None] * 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[{", "not valid JSON"),
        ("[]", "not a list"),
        ("[3]", "camera 0 is not an object"),
        ([ORIGINAL, {"width": 4}], 'camera 1 has no "height"'),
        ([ORIGINAL | {"width": 0}], "size 0x30"),
        ([ORIGINAL | {"lens": 3}], '"lens"'),
        ([ORIGINAL | {"lens": ORIGINAL | {"cx": 0, "cy": 0}}], "unknown camera model"),
        ([ORIGINAL | {"fx": -1}], "focal length"),
        ([ORIGINAL | {"cx": "left"}], '"cx"'),
        ([ORIGINAL | {"position": [0, float("nan"), 0]}], '"position"'),
        ([ORIGINAL | {"rotation": [[1, 0, 0], [0, 1, 0], [0, 0, -1]]}], "no rotation"),
    ],
)
def test_a_broken_list_is_refused_if_asked_for_and_else_passed_over(
    tmp_path, caplog, content, cause
):
    path = tmp_path / "cameras.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(InputError, match=cause) as refusal:
        read_cameras(path)
    assert refusal.value.source == path
    with pytest.raises(InputError, match=cause):
        cameras_for(landscape(100), tmp_path / "scene.ply", path)
    assert cameras_for(landscape(100), tmp_path / "scene.ply", None).named == []
    assert re.search(f"cameras.json: .*{cause}.*Going on without it", caplog.text)


@pytest.mark.parametrize("lens", [fisheye(48, 48, 150), fisheye(40, 30, 40), panorama(64)])
def test_faces_come_back_with_what_it_takes_to_show_their_photos(tmp_path, lens):
    views = load_capture(write_colmap(tmp_path / "capture", room_model(lens, 2))).views
    write_cameras(tmp_path / "cameras.json", views)
    for given in tmp_path / "cameras.json", tmp_path / "capture":
        _, found = given_cameras(given, ZERO)
        assert_same_cameras(found, views)
        for one, view in zip(found, views, strict=True):
            size = one.camera.width, one.camera.height
            np.testing.assert_allclose(
                view_pixels(one.photo, size, one.virtual_camera, 99), view.pixels, atol=1
            )


def test_the_writers_take_whatever_cameras_the_readers_return(tmp_path):
    views = load_capture(write_colmap(tmp_path / "capture", make_model(2))).views
    write_cameras(first := tmp_path / "first.json", views)
    write_cameras(again := tmp_path / "again.json", read_cameras(first))
    assert_same_cameras(read_cameras(again), views)
    write_cameras(again, [views[0].camera])
    assert [(one.name, one.photo) for one in read_cameras(again)] == [("00000", None)]
    write_scene(scene := tmp_path / "new/a.tsplat", landscape(300, 0), cameras=views)
    assert len(read_scene(scene)) == 300
    with pytest.raises(InputError, match="and not Gaussians"):
        write_scene(landscape(300, 0), scene)

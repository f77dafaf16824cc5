import json

import numpy as np
import pytest

from tilesplat.splat import InputError
from tilesplat.splat.rendering.framing import field_of_view, look_at
from tilesplat.viewer.camera_path import CameraPath, read_path, write_path

ZERO = (0.0, 0.0, 0.0)


def ring(*angles):
    return [
        look_at([4 * np.cos(a), 4 * np.sin(a), 1], ZERO, [0, 0, 1], 0.8, 64, 48) for a in angles
    ]


def positions(cameras):
    return np.array([camera.position for camera in cameras])


def test_a_flight_passes_its_keyframes_smoothly_and_stays_level():
    keyframes = ring(0, 0.3, 2, 3.5, 5)
    flown = CameraPath(keyframes, 4).frames(1000)
    for keyframe in keyframes:
        nearest = flown[np.linalg.norm(positions(flown) - keyframe.position, axis=1).argmin()]
        np.testing.assert_allclose(nearest.world_to_camera, keyframe.world_to_camera, atol=0.02)
    assert np.abs(np.diff(positions(flown), 2, axis=0)).max() < 1e-3
    assert max(abs(camera.rotation[0, 2]) for camera in flown) < 1e-9
    assert min(-camera.rotation[2] @ camera.position for camera in flown) > 2.5  # no long way round


def test_a_loop_has_no_seam():
    flown = CameraPath(ring(0, 2, 4), 4, loop=True).frames(600)
    poses = np.array([camera.world_to_camera for camera in flown * 2])
    assert np.abs(np.diff(poses, 2, axis=0)).max() < 2e-3
    assert np.abs(poses[600] - poses[599]).max() > 5e-3


def test_a_repeated_keyframe_is_a_pause():
    flown = positions(CameraPath(ring(0, 1, 1, 2), 3).frames(31))
    np.testing.assert_allclose(flown[12:19], positions(ring(1)).repeat(7, 0), atol=1e-9)


def test_a_camera_may_only_zoom():
    keyframes = [look_at(ZERO, [1, 0, 0], [0, 0, 1], angle) for angle in (0.5, 1.5)]
    angles = [field_of_view(camera) for camera in CameraPath(keyframes, 1).frames(3)]
    assert angles == pytest.approx([0.5, 1, 1.5])


def test_a_saved_path_fits_a_scene_with_another_origin(tmp_path):
    write_path(tmp_path / "a.json", CameraPath(ring(0, 1), 2.5, True), (5e6, 0, 0))
    path = read_path(tmp_path / "a.json", (5e6, 0, 10))
    assert (path.seconds, path.loop, path.keyframes[0].width) == (2.5, True, 64)
    np.testing.assert_allclose(
        positions(path.keyframes), positions(ring(0, 1)) - (0, 0, 10), 0, 1e-6
    )
    assert field_of_view(path.keyframes[1]) == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, "not a camera path"),
        ({"version": 2}, "version 2"),
        ({"keyframes": []}, "keyframes"),
        ({"keyframes": [{"fov": 50}]}, 'keyframe 0 has no "rotation"'),
        ({"seconds": -1}, "seconds"),
        ({"width": None}, "width"),
    ],
)
def test_a_broken_path_is_refused(tmp_path, change, cause):
    write_path(file := tmp_path / "a.json", CameraPath(ring(0), 1), ZERO)
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        read_path(file, ZERO)

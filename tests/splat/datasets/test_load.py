import subprocess
import sys

import numpy as np
import pytest

from tilesplat.splat import InputError, load_capture

from support.captures import make_model, write_colmap


def test_every_eighth_photo_is_held_out_only_when_asked(tmp_path):
    write_colmap(tmp_path, make_model(17))
    held_out = load_capture(tmp_path, hold_out=True).held_out_views
    assert [view.name for view in held_out] == ["000.png", "008.png", "016.png"]
    assert not load_capture(tmp_path).held_out_views


def test_progress_counts_up_to_the_total(tmp_path):
    calls = []
    load_capture(write_colmap(tmp_path, make_model(3)), on_progress=lambda *a: calls.append(a))
    assert calls == [(1, 3), (2, 3), (3, 3)]


@pytest.mark.parametrize(("factor", "size"), [(4, (10, 8)), (12, (3, 2)), (1.5, (27, 20))])
def test_downscale_rounds_halves_to_even_and_scales_each_axis(tmp_path, factor, size):
    view = load_capture(write_colmap(tmp_path, make_model()), downscale=factor).views[0]
    assert view.pixels.shape == (size[1], size[0], 3)
    expected = np.array([[50, 0, 19], [0, 52, 16]]) * [[size[0] / 40], [size[1] / 30]]
    np.testing.assert_allclose(view.camera.intrinsics[:2], expected)


@pytest.mark.parametrize("factor", [0.5, 0, float("nan"), float("inf"), 1000])
def test_impossible_downscale_is_refused(tmp_path, factor):
    with pytest.raises(InputError, match="downscale"):
        load_capture(write_colmap(tmp_path, make_model()), downscale=factor)


def test_max_side_only_ever_raises_the_factor(tmp_path):
    write_colmap(tmp_path, make_model())
    limited = load_capture(tmp_path, max_side=25)
    assert limited.views[0].pixels.shape == (19, 25, 3) and "1.6" in limited.notes[0]
    untouched = load_capture(tmp_path, downscale=2, max_side=25)
    assert untouched.views[0].pixels.shape == (15, 20, 3) and not untouched.notes


@pytest.mark.parametrize("size", [(125, 83), (126, 84), (125, 84), (126, 83)])
def test_reduced_copies_scale_intrinsics_by_their_real_size(tmp_path, size):
    model = make_model(2)
    model.cameras[7] = ("PINHOLE", 1001, 667, [900, 910, 500, 330])
    write_colmap(tmp_path, model, photos="images_16")
    for shot in model.shots:
        shot.pixels = np.zeros((size[1], size[0], 3), np.uint8)
    capture = load_capture(write_colmap(tmp_path, model, photos="images_8"))
    camera = capture.views[0].camera
    assert (camera.width, camera.height) == size and "images_8" in capture.notes[0]
    assert (camera.fx, camera.cy) == pytest.approx((900 * size[0] / 1001, 330 * size[1] / 667))


@pytest.mark.parametrize(
    ("scale", "shift"), [(1, (5e5, 5e6, 100)), (1e-3, 0), (1e3, 0), (1, 20), (1e-3, 20)]
)
def test_origin_moves_only_when_float32_would_lose_detail(tmp_path, scale, shift):
    base, moved = make_model(), make_model()
    moved.points = base.points * scale + shift
    for shot in moved.shots:
        pose = shot.world_to_camera
        pose[:3, 3] = scale * pose[:3, 3] - pose[:3, :3] @ (np.zeros(3) + shift)
    capture = load_capture(write_colmap(tmp_path, moved))
    assert any(capture.origin) == (np.max(shift) / scale > 1000)
    placed = capture.points.astype(np.float64) + capture.origin
    np.testing.assert_allclose(placed, moved.points, rtol=0, atol=1e-5 * scale)
    for view, shot in zip(capture.views, base.shots, strict=True):
        local = base.points @ shot.world_to_camera[:3, :3].T + shot.world_to_camera[:3, 3]
        expected = local[:, :2] / local[:, 2:] * (50, 52) + (19, 16)
        np.testing.assert_allclose(view.camera.project(capture.points)[0], expected, atol=1e-3)


def test_up_is_found_from_tilted_cameras_on_one_side(tmp_path):
    model = make_model(12)
    model.shots = model.shots[:4]
    assert load_capture(write_colmap(tmp_path, model)).up[2] > np.cos(np.radians(3))


def test_input_error_can_be_imported_without_torch():
    code = "import sys; from tilesplat.splat import InputError; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

"""Unusual captures, all the way to a scene."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tilesplat.codec import read_scene
from tilesplat.splat import load_capture
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.rendering.renderer import Renderer
from tilesplat.splat.train.init.plane_sweep import sweep_points

from support.captures import save_image, write_colmap
from support.room import HALF_SIZE, fisheye, panorama, pinhole, room_model
from support.training import psnr, same_scene, train

BUDGET = {"steps": 100, "max_gaussians": 800, "sh_degree": 0}


def small_room():
    return room_model(pinhole(40, 30, 35), 9, spread=0.5, turn=0.1, points=3000)


def loaded(folder, model):
    return load_capture(write_colmap(folder, model), hold_out=True)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return train(loaded(tmp_path_factory.mktemp("room"), small_room()), **BUDGET)


def mean_psnr(capture):
    """Rounding alone moves one run's held-out score by a third of a dB."""
    return np.mean([psnr(train(capture, **BUDGET, seed=seed), capture.views) for seed in range(4)])


@pytest.mark.parametrize(("scale", "shift"), [(1, (5e5, 5e6, 100)), (1e-3, 0), (1e3, 0)])
def test_a_shifted_or_scaled_world_trains_as_well_and_stays_in_place(
    tmp_path, tilesplat, base, scale, shift
):
    model = small_room()
    model.points = model.points * scale + shift
    for shot in model.shots:
        pose = shot.world_to_camera
        pose[:3, 3] = scale * pose[:3, 3] - pose[:3, :3] @ (np.zeros(3) + shift)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in BUDGET.items()]
    capture, run = loaded(tmp_path / "room", model), tmp_path / "run"
    assert mean_psnr(capture) == pytest.approx(mean_psnr(base.capture), abs=0.5)
    tilesplat("train-scene", tmp_path / "room", "-o", run, "--eval", "--backend=cpu", *flags)
    assert json.loads((run / "metrics.json").read_text())["psnr"] == pytest.approx(
        psnr(train(capture, **BUDGET)), abs=0.01
    )
    scene = read_scene(run / "scene.ply")
    placed = (scene.means.double().numpy() + scene.origin - shift) / scale
    assert np.median(np.abs(placed / HALF_SIZE).max(axis=1)) == pytest.approx(1, abs=0.05)


def test_odd_names_sizes_and_cameras_each_get_their_own_picture(tmp_path, tilesplat):
    model = small_room()
    for key, size in (1, (30, 40)), (2, (41, 30)):
        other = room_model(pinhole(*size, 35), 9, spread=0.5, turn=0.1)
        model.cameras[key] = other.cameras[7]
        model.shots[key::3] = [replace(shot, camera=key) for shot in other.shots[key::3]]
    names = ["left/001.jpg", *(f"m{i}.{('jpg', 'JPG')[i % 2]}" for i in range(6))]
    for shot, name in zip(model.shots, [*names, "mé 庭 (2).jpg", "right/001.jpg"], strict=True):
        shot.name = name
    folder, run = write_colmap(tmp_path / "my room", model), tmp_path / "my run"
    save_image(folder / "masks/left/001.png", np.tri(30, 40, dtype=bool))
    views = load_capture(folder, downscale=2).views
    assert [view.mask is not None for view in views] == [True] + [False] * 8
    tilesplat("train-scene", folder, "-o", run, "--eval", "--steps=100", "--max-gaussians=800")
    assert json.loads((run / "metrics.json").read_text())["psnr"] > 37
    assert {path.parent.name for path in run.rglob("001.jpg.png")} == {"left", "right"}
    cameras = json.loads((run / "cameras.json").read_bytes())
    assert [(c["img_name"], c["width"]) for c in cameras] == [
        (shot.name, shot.pixels.shape[1]) for shot in model.shots
    ]


@pytest.mark.parametrize("left", [15, 24])
def test_a_cropped_photo_is_drawn_as_that_crop_of_the_whole(tmp_path, base, left):
    """The principal point lies at a fifth of the width, or outside the photo."""
    model = small_room()
    model.cameras[7] = ("PINHOLE", 40 - left, 30, [35, 35, 20 - left, 15])
    for shot in model.shots:
        shot.pixels = shot.pixels[:, left:]
    crop, whole = loaded(tmp_path, model).views[1].camera, base.capture.views[1].camera
    scene = base.scene()
    x = whole.project(scene.means.numpy())[0][:, 0]
    clamped = (x < left - 0.15 * crop.width) | (x > 40 + 0.15 * crop.width)
    scene.logit_opacities[clamped.nonzero()] = -30
    renderer = Renderer(scene, get_backend("cpu"))
    expected = renderer.draw(whole).color[:, left:]
    assert expected.std() > 0.1
    np.testing.assert_allclose(renderer.draw(crop).color, expected, atol=1e-3)


@pytest.mark.parametrize(("points", "least"), [(0, 47), (3000, 37.95)])
def test_forward_facing_cameras_that_barely_move_converge(tmp_path, points, least):
    """The cameras span 0.04, and the wall is 4 away."""
    model = room_model(pinhole(48, 36, 45), 9, spread=0.02, turn=0.02, points=points)
    trainer = train(loaded(tmp_path, model), **BUDGET)
    assert psnr(trainer) > least
    assert trainer.scene().means.norm(dim=1).median() > 2


@pytest.mark.parametrize(
    "model",
    [room_model(pinhole(80, 60, 75), 6, 0.3, 0.05), room_model(panorama(128), 4, 1.2)],
    ids=["forwards", "outwards"],
)
def test_swept_points_lie_on_the_walls_when_the_cameras_share_no_focus(tmp_path, model):
    views = load_capture(write_colmap(tmp_path, model)).views
    points = sweep_points(views, 300, np.random.default_rng(0))[0]
    assert np.median(np.abs(np.abs(points / HALF_SIZE).max(axis=1) - 1)) < 0.08


@pytest.mark.parametrize("hider", ["mask", "alpha"])
def test_what_a_mask_or_alpha_hides_never_reaches_the_scene(tmp_path, hider):
    shown, scenes = np.tri(30, 40, 15, dtype=np.uint8), []
    for seed in 0, 1:
        model, folder = small_room(), tmp_path / str(seed)
        for shot in model.shots:
            noise = np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8)
            shot.pixels = np.where(shown[..., None], shot.pixels, noise)
            if hider == "mask":
                save_image(folder / "masks" / shot.name, shown)
            else:
                shot.pixels = np.dstack([shot.pixels, 255 * shown])
        capture = load_capture(write_colmap(folder, model), downscale=1.5)
        scenes.append(train(capture, steps=10, max_gaussians=300).scene())
    assert same_scene(*scenes)


def test_a_fisheye_capture_converges_despite_its_black_border(tmp_path):
    model = room_model(fisheye(64, 64, 150, circular=True), 5, 0.5, 0.1, points=3000)
    assert (
        psnr(train(loaded(tmp_path, model), **BUDGET | {"steps": 200, "max_gaussians": 2000}))
        > 32.2
    )

"""Unusual but valid captures, in which the consistency checks must change and refuse nothing."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from tilesplat.splat import Gaussians, InputError, load_capture
from tilesplat.splat.datasets.consistency.check import reconcile
from tilesplat.splat.datasets.consistency.initial_scene import align_scene, align_to_capture
from tilesplat.splat.datasets.consistency.thumbnails import PosedPhotos, Thumbnail
from tilesplat.splat.datasets.lenses.models import Lens
from tilesplat.splat.datasets.load import repaired_manifest
from tilesplat.splat.datasets.manifest import build_manifest
from tilesplat.splat.datasets.reconstruction import Points
from tilesplat.splat.datasets.summary import CaptureSummary
from tilesplat.splat.gaussians import SH_DC

from support.captures import Model, Shot, make_model, save_image, write_colmap

# Cameras look straight at the ground z = 0, from where a pixel is one unit wide.
SIDE, STEP, PERIOD = 128, 48, 1021
TEXTURE = gaussian_filter(np.random.default_rng(0).normal(size=(PERIOD, PERIOD, 3)), (2, 2, 0))
TEXTURE /= TEXTURE.std()


def ground(x, y):
    broad = 40 * np.sin(x / 900)[..., None]
    return (128 + 30 * TEXTURE[y % PERIOD, x % PERIOD] + broad).clip(0, 255).astype(np.uint8)


def photo(corner, side=SIDE):
    y, x = np.mgrid[:side, :side]
    return ground(x + corner[0], y + corner[1])


def pose(corner, side=SIDE):
    matrix = np.eye(4)
    matrix[:3, 3] = *(-corner - side / 2), side
    return matrix


def survey(rows):
    corners = STEP * np.mgrid[:rows, :rows].reshape(2, -1).T
    lens = Lens(SIDE, SIDE, SIDE, SIDE, SIDE / 2, SIDE / 2)
    return PosedPhotos(
        Path("survey"),
        [str(corner) for corner in corners],
        [lens] * len(corners),
        np.array([pose(corner) for corner in corners]),
        lambda index: Thumbnail(photo(corners[index]), lens),
    )


def cloud(rows, seed):
    positions = np.random.default_rng(seed).uniform(0, STEP * rows + 80, (150 * rows**2, 3))
    return Points(positions * (1, 1, 0), ground(*positions[:, :2].astype(int).T))


def scene_of(positions, colors):
    count, sh = len(positions), (colors[:, None] / 255 - 0.5) / SH_DC
    means, sh = (torch.tensor(array, dtype=torch.float32) for array in (positions, sh))
    quats = torch.tensor([1.0, 0, 0, 0]).repeat(count, 1)
    return Gaussians(means, quats, torch.zeros(count, 3), torch.ones(count), sh)


def unseeded(corners, side=SIDE):
    shots = [Shot(f"{i:03}.png", pose(c, side), photo(c, side)) for i, c in enumerate(corners)]
    lens = "PINHOLE", side, side, [side, side, side / 2, side / 2]
    return Model(shots, np.empty((0, 3)), np.empty((0, 3), np.uint8), {7: lens})


@pytest.mark.parametrize("grey", [False, True])
def test_a_survey_of_many_thousand_photos_keeps_its_seeds(grey):
    photos, points, notes = survey(140 if grey else 100), cloud(140 if grey else 100, 0), []
    if grey:
        points.colors[:] = 128
    assert reconcile(photos, points, notes)[1] is points
    assert not notes


@pytest.mark.parametrize("relit", [False, True])
def test_a_first_scene_of_a_large_flat_survey_is_used_only_where_it_lies(relit):
    photos, seeds, notes = survey(40), cloud(40, 0), []
    for seed in range(1, 5):
        own = cloud(40, seed)
        scene = scene_of(own.positions, 255 - own.colors if relit else own.colors)
        assert align_scene(scene, photos, seeds, (0, 0, 0), notes) is scene and not notes
    lifted = scene_of(own.positions + np.array([0, 0, 0.04 * SIDE]), 255 - own.colors)
    with pytest.raises(InputError, match="not in this capture's coordinates"):
        align_scene(lifted, photos, seeds, (0, 0, 0), notes)


def test_a_first_scene_may_be_a_small_crop_of_a_real_one(data):
    capture, notes = load_capture(data / "bonsai", downscale=2), []
    distances = np.linalg.norm(capture.points - np.median(capture.points, axis=0), axis=1)
    for share in 0.001, 0.01, 0.1:
        inside = distances < np.quantile(distances, share)
        scene = scene_of(capture.points[inside], capture.point_colors[inside])
        assert align_to_capture(capture, scene, notes) is scene and not notes


def test_what_masks_hide_says_nothing_of_the_poses(tmp_path):
    """As when a subject is turned by hand before a camera that is held by hand."""
    model, random = unseeded(10 * np.mgrid[:4, :4].reshape(2, -1).T, 256), np.random.default_rng(0)
    subject = np.zeros((256, 256), bool)
    subject[88:168, 88:168] = True
    for shot in model.shots:
        shot.pixels[~subject] = photo(500 + random.integers(0, 50, 2), 256)[~subject]
    write_colmap(tmp_path, model)
    with pytest.raises(InputError, match="do not fit its photos"):
        load_capture(tmp_path)
    for shot in model.shots:
        save_image(tmp_path / "masks" / f"{shot.name}.png", subject * np.uint8(255))
    capture = load_capture(tmp_path)
    found = [view.camera.world_to_camera for view in capture.views]
    np.testing.assert_allclose(found, [shot.world_to_camera for shot in model.shots])
    assert not any("camera" in note for note in capture.notes)


def test_a_step_aside_from_a_tight_group_of_cameras_is_not_far(tmp_path):
    group = 2 * np.mgrid[:4, :4].reshape(2, -1).T
    capture = load_capture(write_colmap(tmp_path, unseeded(np.vstack([group, [90, 0]]))))
    assert len(capture.views) == 17 and not any("camera" in note for note in capture.notes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [load_capture, CaptureSummary])
def test_if_no_photo_can_be_read_the_poses_are_not_blamed(tmp_path, read):
    model = make_model(6)
    model.points, model.colors = np.tile(model.points, (20, 1)), np.tile(model.colors, (20, 1))
    for path in (write_colmap(tmp_path, model) / "images").iterdir():
        path.write_bytes(b"")
    with pytest.raises(InputError, match="none of its photos can be used"):
        read(tmp_path)


def test_a_few_real_photos_from_one_side_are_not_repaired_by_chance(data):
    plan = build_manifest(data / "bonsai", 1, None)
    for first, count in (67, 2), (68, 1), (88, 2), (118, 2), (119, 4), (121, 2), (195, 1):
        few = replace(plan, photos=plan.photos[first : first + count], notes=[])
        found = repaired_manifest(few)
        assert found.points is plan.points and not found.notes
        for kept, given in zip(found.photos, few.photos, strict=True):
            np.testing.assert_array_equal(kept.photo.world_to_camera, given.photo.world_to_camera)

import json
from pathlib import Path

import numpy as np
import pytest

from tilesplat.splat import load_capture
from tilesplat.splat.datasets.formats import read_reconstruction
from tilesplat.splat.datasets.summary import CaptureSummary

from support.captures import COLMAP_MODELS, make_model, save_image, write_colmap, write_transforms
from support.room import FISHEYE_TERMS, fisheye, panorama, room_model, wall_colors, wall_points

# What pycolmap 4.2's Camera.img_from_cam gives, for photos of 120x90.
PROJECTIONS = json.loads((Path(__file__).parent / "colmap_projections.json").read_text())


def counted(view):
    return np.ones(view.pixels.shape[:2], bool) if view.mask is None else view.mask > 0


def rays_of(view):
    return view.camera.rays(np.indices(view.pixels.shape[:2]).T.swapaxes(0, 1)[..., ::-1] + 0.5)


def assert_shows_the_room(view):
    expected = wall_colors(wall_points(view.camera.position, rays_of(view)))
    errors = np.abs(view.pixels - expected)[counted(view)]
    assert errors.mean() < 1.2 and errors.max() < 30, view.name  # the room's edges are sharp


def shown_share(views, directions):
    shown = np.zeros(len(directions), bool)
    for view in views:
        pixels, depth = view.camera.project(view.camera.position + directions)
        size = view.camera.width, view.camera.height
        inside = (depth > 0) & ((pixels >= 0) & (pixels < size)).all(axis=1)
        x, y = pixels[inside].astype(int).T
        shown[inside] |= counted(view)[y, x]
    return shown.mean()


@pytest.mark.parametrize("name", COLMAP_MODELS.split())
def test_every_model_projects_as_colmap_does_and_loads(tmp_path, name):
    frozen, model = PROJECTIONS[name], make_model(1)
    model.cameras[7] = (name, 120, 90, frozen["parameters"])
    model.shots[0].pixels = np.full((90, 120, 3), 200, np.uint8)
    for text in False, True:
        folder = write_colmap(tmp_path / str(text), model, text=text)
        lens = read_reconstruction(folder, []).photos[0].lens
        pixels = lens.project(np.array(frozen["rays"], float))
        np.testing.assert_allclose(pixels, frozen["pixels"], atol=1e-5)
    for view in load_capture(folder, downscale=2).views:
        assert (view.pixels[counted(view)] == 200).all() and counted(view).mean() > 0.5


@pytest.mark.parametrize(
    ("lens", "faces", "kept"),
    [
        (fisheye(160, 120, 50), 1, 0.85),
        (fisheye(160, 120, 90), 1, 0.99),
        (fisheye(192, 108, 120), 2, 0.99),
        (fisheye(160, 160, 150, circular=True), 4, 0.88),
        (fisheye(200, 200, 200, circular=True), 5, 0.88),
        (panorama(320), 6, 1),
    ],
    ids=["50", "90", "120", "150", "200", "360"],
)
def test_faces_show_what_a_pinhole_would_and_between_them_the_whole_photo(
    tmp_path, lens, faces, kept
):
    model = room_model(lens)
    views = load_capture(write_colmap(tmp_path, model)).views
    assert len({view.name for view in views}) == faces
    assert sum(CaptureSummary(tmp_path).training_sizes.values()) == faces
    assert {view.source for view in views} == {"000.png"}
    for view in views:
        assert_shows_the_room(view)
    rays = lens[1][np.isfinite(lens[1][..., 0])]
    assert shown_share(views, rays @ model.shots[0].world_to_camera[:3, :3]) >= kept


def test_spots_seen_through_a_fisheye_reproject_within_half_a_pixel(tmp_path):
    lens = fisheye(240, 240, 150)
    model = room_model(lens)
    spots = lens[1][[120, 30, 200, 110], [120, 100, 190, 6]]
    glow = np.exp(((lens[1] @ spots.T) - 1) / 0.02**2).sum(axis=-1)
    model.shots[0].pixels = np.rint(30 + 220 * glow).astype(np.uint8)
    found = set()
    for view in load_capture(write_colmap(tmp_path, model)).views:
        world = view.camera.position + spots @ model.shots[0].world_to_camera[:3, :3]
        pixels, depths = view.camera.project(world)
        for index, (x, y) in enumerate(pixels.astype(int)):
            if (
                depths[index] > 0
                and 9 < x < view.camera.width - 9
                and 9 < y < view.camera.height - 9
            ):
                weights = (view.pixels[y - 9 : y + 9, x - 9 : x + 9, 0] - 30.0).clip(0)
                centre = (np.indices((18, 18)) * weights).sum(axis=(1, 2)) / weights.sum()
                assert np.hypot(*(centre[::-1] + np.array([x, y]) - 8.5 - pixels[index])) < 0.5
                found.add(index)
    assert len(found) == len(spots)


def test_a_subject_on_a_black_ground_is_no_image_circle(tmp_path):
    model = room_model(fisheye(80, 80, 100))
    model.shots[0].pixels[:] = 0
    model.shots[0].pixels[30:50, 40:70] = 200
    assert not any("circle" in note for note in CaptureSummary(write_colmap(tmp_path, model)).notes)


def test_hold_out_masks_and_size_limit_go_by_source_photo(tmp_path):
    lens = panorama(64)
    model = room_model(lens, 9)
    save_image(tmp_path / "masks/001.png", lens[1][..., 1] < 0.5)  # the tripod
    capture = load_capture(write_colmap(tmp_path, model), hold_out=True, max_side=10)
    assert [view.source for view in capture.held_out_views] == ["000.png"] * 6 + ["008.png"] * 6
    assert {view.pixels.shape for view in capture.views} == {(10, 10, 3)}
    masked = [view for view in capture.views if view.source == "001.png"]
    assert [view.name for view in masked] == [
        f"001.{face}.png" for face in ("front", "right", "back", "left", "up")
    ]
    for view in masked:
        rays = rays_of(view)[counted(view)] @ model.shots[1].world_to_camera[:3, :3].T
        assert (rays[:, 1] < 0.5 * np.linalg.norm(rays, axis=1)).all()
    assert capture.up[1] < -0.99


@pytest.mark.parametrize(
    ("lens", "fields"),
    [
        (fisheye(160, 120, 120), {"camera_model": "OPENCV_FISHEYE"}),
        (fisheye(160, 120, 120), {"is_fisheye": True}),
        (fisheye(160, 120, 120), {"camera_model": "FISHEYE624"}),
        (panorama(320), {"camera_model": "EQUIRECTANGULAR"}),
        (panorama(320), {"latlong": True, "fl_x": None, "fl_y": None}),
        (panorama(320, equal_area=True), {"equirectangular": True}),
    ],
)
def test_wide_lenses_of_a_transforms_file(tmp_path, lens, fields):
    model = room_model(lens)
    _, width, height, parameters = lens[0]
    model.cameras[7] = ("", width, height, (parameters * 2)[:4])
    write_transforms(tmp_path, model, lambda d: d.update(fields, distortion_params=FISHEYE_TERMS))
    for view in load_capture(tmp_path).views[:4]:  # equal area has too few rows at the poles
        assert_shows_the_room(view)

import numpy as np
import pytest
from scipy.ndimage import binary_erosion

from tilesplat.splat import load_capture

from support.captures import make_model, save_image, write_colmap, write_transforms

WIDTH, HEIGHT, FOCAL, CX, CY = 96, 72, 70, 45, 38
COLUMNS, ROWS = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
X, Y = (COLUMNS - CX) / FOCAL, (ROWS - CY) / FOCAL


def distort(x, y, k1=0, k2=0, p1=0, p2=0, k3=0, k4=0, k5=0, k6=0):
    r2 = x**2 + y**2
    gain = (1 + k1 * r2 + k2 * r2**2 + k3 * r2**3) / (1 + k4 * r2 + k5 * r2**2 + k6 * r2**3)
    return (
        x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x**2),
        y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y**2),
    )


def world(x, y):
    """The colour in the direction (x, y, 1)."""
    return 128 + 100 * np.dstack([np.sin(12 * x), np.cos(11 * y), np.sin(8 * (x + y))])


def photograph(coefficients):
    x, y = X, Y
    for _ in range(60):
        u, v = distort(x, y, *coefficients)
        x, y = x + X - u, y + Y - v
    return np.rint(world(x, y)).astype(np.uint8)


def tangents(camera):
    """x / z and y / z of each pixel of a view."""
    columns, rows = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    return (columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy


def errors_inside(view):
    """Against the pinhole picture, away from the photo's outermost pixels."""
    return np.abs(view.pixels - world(*tangents(view.camera)))[
        binary_erosion(view.mask, iterations=2)
    ]


def model_with(name, coefficients, pixels):
    model = make_model(1)
    focals = [FOCAL] if "RADIAL" in name else [FOCAL, FOCAL]
    model.cameras[7] = (name, WIDTH, HEIGHT, [*focals, CX, CY, *coefficients])
    model.shots[0].pixels = pixels
    return model


@pytest.mark.parametrize(
    ("name", "coefficients"),
    [
        ("SIMPLE_RADIAL", [-0.15]),
        ("RADIAL", [-0.15, 0.08]),
        ("OPENCV", [-0.15, 0.08, 0.01, -0.02]),
        ("FULL_OPENCV", [-0.15, 0.08, 0.01, -0.02, 0.05, 0.06, -0.04, 0.02]),
    ],
)
def test_distorted_photo_becomes_the_pinhole_picture(tmp_path, name, coefficients):
    model = model_with(name, coefficients, photograph(coefficients))
    view = load_capture(write_colmap(tmp_path, model)).views[0]
    assert (view.camera.fx, view.camera.fy) == (FOCAL, FOCAL) and view.pixels.flags.c_contiguous
    assert len(errors := errors_inside(view)) > 0.95 * WIDTH * HEIGHT and errors.max() < 3


def test_transforms_json_distortion_is_honoured_when_downscaled(tmp_path):
    terms = dict(k1=-0.15, k2=0.08, p1=0.01, p2=-0.02, k3=0.05)
    model = model_with("PINHOLE", [], photograph(terms.values()))
    write_transforms(tmp_path, model, lambda document: document.update(terms))
    view = load_capture(tmp_path, downscale=2).views[0]
    fine = world(*tangents(view.camera.resized(2 * view.camera.width, 2 * view.camera.height)))
    expected = fine.reshape(view.camera.height, 2, view.camera.width, 2, 3).mean(axis=(1, 3))
    assert np.abs(view.pixels - expected)[binary_erosion(view.mask)].mean() < 1


def test_pixels_that_the_photo_never_saw_are_masked(tmp_path):
    model = model_with("SIMPLE_RADIAL", [0.2], photograph([0.2]))
    mask = load_capture(write_colmap(tmp_path, model)).views[0].mask
    u, v = distort(X, Y, 0.2)
    inside = (abs(u * FOCAL + CX - WIDTH / 2) <= WIDTH / 2) & (abs(v * FOCAL + CY - 36) <= 36)
    np.testing.assert_array_equal(mask, inside * 255)


def test_rays_past_the_fold_of_the_polynomial_are_masked(tmp_path):
    model = model_with("SIMPLE_RADIAL", [-1], photograph([]))
    view = load_capture(write_colmap(tmp_path, model)).views[0]
    mask = view.mask
    past_fold = np.hypot(*tangents(view.camera)) - np.sqrt(1 / 3)  # where r - r^3 peaks
    assert mask[past_fold < -1e-3].all() and not mask[past_fold > 1e-3].any()


def test_mask_follows_the_lens_and_hides_its_pixels_entirely(tmp_path):
    hidden = X > 0.4
    save_image(tmp_path / "masks/000.png", ~hidden)
    pixels = np.where(hidden, 0, 200).astype(np.uint8)
    view = load_capture(write_colmap(tmp_path, model_with("RADIAL", [-0.15, 0], pixels))).views[0]
    assert (view.pixels[view.mask > 0] == 200).all()
    u, v = distort(*tangents(view.camera), -0.15)
    in_photo = (u > X.min()) & (v > Y.min()) & (v < Y.max())
    assert view.mask[in_photo & (u < 0.4 - 2.5 / FOCAL)].all()


@pytest.mark.parametrize(
    ("name", "coefficients"),
    [
        ("SIMPLE_RADIAL", [-0.05]),
        ("SIMPLE_RADIAL", [-0.3]),
        ("RADIAL", [-0.3, 0.1]),
        ("OPENCV", [0, -0.04, -0.02, 0.01]),
        ("FULL_OPENCV", [0.2, 0, 0, 0, 0, 0.5, 0, 0]),
        ("OPENCV_FISHEYE", [0.2, 0, 0, 0]),
        ("THIN_PRISM_FISHEYE", [0.1, 0, 0.01, 0.01, 0, 0, 0.02, -0.01]),
        ("FOV", [0.5]),
        ("DIVISION", [-0.1]),
        ("EUCM", [0.3, 1]),
    ],
)
def test_a_barrel_lens_keeps_its_whole_photo_in_under_twice_the_pixels(
    tmp_path, name, coefficients
):
    model = model_with(name, coefficients, photograph([]))
    view = load_capture(write_colmap(tmp_path, model)).views[0]
    # Where the pixels that count came from, by the projection that is tested against COLMAP's.
    fine = view.camera.resized(3 * view.camera.width, 3 * view.camera.height)
    counts = np.ones(view.pixels.shape[:2], bool) if view.mask is None else view.mask > 0
    rays = np.dstack([*tangents(fine), np.ones((fine.height, fine.width))])
    x, y = view.virtual_camera.lens.project(rays[counts.repeat(3, 0).repeat(3, 1)]).T
    kept = np.histogram2d(x, y, (WIDTH, HEIGHT), ((0, WIDTH), (0, HEIGHT)))[0] > 0
    folds = coefficients == [-0.3]  # r - 0.3 r^3 peaks at 0.7027, and no ray lands further out
    has_ray = (0.7 if folds else np.inf) > np.hypot(X, Y).T
    assert kept[has_ray].mean() > 0.995
    assert view.camera.width * view.camera.height < 2 * WIDTH * HEIGHT


def test_a_widened_view_leaves_the_centre_of_the_photo_as_it_is(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    model = model_with("SIMPLE_RADIAL", [-0.1], noise)
    model.cameras[7][3][1:3] = CX + 0.3, CY + 0.6
    view = load_capture(write_colmap(tmp_path, model)).views[0]
    x, y = int(view.camera.cx), int(view.camera.cy)
    assert view.camera.width > WIDTH
    centre = view.pixels[y - 3 : y + 3, x - 3 : x + 3]
    np.testing.assert_allclose(centre, noise[CY - 3 : CY + 3, CX - 3 : CX + 3], atol=2)

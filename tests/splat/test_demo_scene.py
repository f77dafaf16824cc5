import numpy as np

from tilesplat.splat import load_capture

from support.captures import write_tiny_capture


def test_demo_capture_is_the_same_every_time(tmp_path):
    first, second = write_tiny_capture(tmp_path / "a"), write_tiny_capture(tmp_path / "b")
    for path in first.rglob("*.*"):
        assert path.read_bytes() == (second / path.relative_to(first)).read_bytes()


def test_seed_points_land_on_their_own_colour_in_the_photos(tmp_path):
    capture = load_capture(write_tiny_capture(tmp_path))
    assert (len(capture.views), len(capture.points), capture.notes) == (12, 600, ())
    assert capture.up[2] > 0.99

    def mismatch(shift):
        errors = []
        for view in capture.views:
            pixels = view.camera.project(capture.points)[0] + shift
            inside = ((pixels >= 0) & (pixels < (64, 48))).all(axis=1)
            x, y = pixels[inside].astype(int).T
            errors.extend(np.abs(view.pixels[y, x] / 1.0 - capture.point_colors[inside]).flat)
        return np.median(errors)  # some points are hidden, and some on an edge

    assert mismatch((0, 0)) < 0.6 * mismatch((4, 4))
    assert mismatch((0, 0)) < min(map(mismatch, [(0.5, 0), (-0.5, 0), (0, 0.5), (0, -0.5)]))

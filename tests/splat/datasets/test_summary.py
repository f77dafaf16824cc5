import numpy as np
import pytest

from tilesplat.splat import load_capture
from tilesplat.splat.datasets.reconstruction import NoPosesError
from tilesplat.splat.datasets.summary import CaptureSummary

from support.captures import make_model, save_image, write_colmap


def test_summary_foretells_the_load_from_thumbnails(tmp_path, monkeypatch):
    model = make_model(11)
    model.cameras[2] = ("SIMPLE_RADIAL", 30, 40, [50, 15, 20, -0.001])
    model.shots[2].camera, model.shots[2].pixels = 2, np.zeros((40, 30, 4), np.uint8)
    write_colmap(tmp_path, model)
    save_image(tmp_path / "masks/003.png", np.tri(30, 40, dtype=bool))
    (tmp_path / "images/000.png").unlink()
    (tmp_path / "images/001.png").write_bytes(b"")
    capture = load_capture(tmp_path, max_side=20, hold_out=True)
    monkeypatch.delattr("tilesplat.splat.datasets.images.views.ViewMaker.views")
    summary = CaptureSummary(tmp_path, max_side=20, hold_out=True)
    assert (summary.layout, summary.model) == ("COLMAP", tmp_path / "sparse/0/images.bin")
    assert (summary.listed, summary.photos, summary.held_out, summary.masks) == (11, 9, 2, 1)
    assert summary.lenses == {"PINHOLE": 8, "SIMPLE_RADIAL": 1}
    assert summary.photo_sizes == {(40, 30): 8, (30, 40): 1}
    assert summary.training_sizes == {(20, 15): 8, (15, 20): 1}
    assert summary.skipped == ("000.png (missing)", "001.png (empty)")
    assert (summary.notes, summary.seed_points) == (capture.notes, 9)
    arrays = [a for view in capture.views for a in (view.pixels, view.mask) if a is not None]
    unneeded_lens_mask = 15 * 20
    assert summary.pixel_bytes == sum(array.nbytes for array in arrays) + unneeded_lens_mask


def test_folder_without_poses_has_an_error_of_its_own(tmp_path):
    save_image(tmp_path / "day 1/a.png", np.zeros((4, 4), np.uint8))
    for folder in tmp_path, tmp_path / "day 1":
        with pytest.raises(NoPosesError):
            CaptureSummary(folder)

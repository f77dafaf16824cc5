"""A run that another version saved resumes, although this one makes other views of its capture."""

from dataclasses import replace

import numpy as np
import pytest

from tilesplat.splat import InputError, Trainer
from tilesplat.splat.dynamic import hyperparameters
from tilesplat.splat.dynamic.state import read_state, write_state

from support import rig
from support.captures import save_image
from support.training import psnr, train


def of_revision_1(digest):
    return digest.rpartition(":")[2]


def cropped(view):
    camera = view.camera
    size = {"width": camera.width - 12, "height": camera.height - 8}
    camera = replace(camera, cx=camera.cx - 6, cy=camera.cy - 4, **size)
    return replace(view, camera=camera, pixels=view.pixels[4:-4, 6:-6].copy())


@pytest.fixture(scope="module")
def earlier(tiny):
    """Trained on the centres of the photos."""
    trainer = train(replace(tiny, views=tuple(map(cropped, tiny.views))), steps=150, exposure=True)
    return trainer, trainer.checkpoint()


@pytest.mark.parametrize("kept", [slice(None), slice(-1)], ids=["wider", "and one fewer"])
def test_a_run_goes_on_with_wider_or_fewer_views(tiny, earlier, kept):
    before, checkpoint = earlier
    start = replace(checkpoint, capture=of_revision_1(checkpoint.capture))
    after = train(replace(tiny, views=tiny.views[kept]), start, steps=250, exposure=True)
    assert after.state.step == 250 and "other views" in " ".join(after.notes())
    assert psnr(after) > psnr(before, tiny.held_out_views)


def test_a_run_of_this_version_takes_no_other_views(tiny, earlier):
    with pytest.raises(InputError, match="not those"):
        Trainer(tiny, earlier[1].settings, earlier[1])


def test_photos_that_the_scene_does_not_show_are_refused(tiny, earlier):
    start = replace(earlier[1], capture=of_revision_1(earlier[1].capture))
    views = tuple(replace(view, pixels=view.pixels[::-1].copy()) for view in tiny.views)
    with pytest.raises(InputError, match="does not show them"):
        Trainer(replace(tiny, views=views), start.settings, start)


def test_a_video_run_goes_on_only_with_its_own_footage(tilesplat, tmp_path, monkeypatch):
    monkeypatch.setattr(hyperparameters, "UPDATES", 2)
    clip, out = rig.write_panoptic(tmp_path / "clip", 2), tmp_path / "out"
    flags = "--steps=100", "--frame-steps=4", "--max-gaussians=700", "--backend=cpu"
    assert tilesplat("train-video", clip, "-o", out, "--frames=1", *flags).code == 0
    state = read_state(path := next(out.glob("*.safetensors")))
    colors, depths = (
        [one[2:-2, 2:-2] for one in grids]
        for grids in (state.frame_state.colors, state.frame_state.depths)
    )
    narrower = replace(state.frame_state, colors=colors, depths=depths)
    write_state(path, replace(state, frame_state=narrower, rig="0" * 64))
    other = rig.write_panoptic(tmp_path / "other", 2)
    for photo in other.glob("ims/*/*.png"):
        save_image(photo, np.ascontiguousarray(255 - rig.photo(0, 0)[::-1]))
    result = tilesplat("train-video", other, "-o", out, "--resume", "--frames=2")
    assert result.code == 2 and "not those that the run began with" in result.err
    result = tilesplat("train-video", clip, "-o", out, "--resume", "--frames=2")
    assert result.code == 0, result.err
    assert read_state(path).frame_state.frame == 1
    assert read_state(path).frame_state.depths[0].shape == state.frame_state.depths[0].shape

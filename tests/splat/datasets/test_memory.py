import shutil
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tilesplat.splat import InputError, load_capture
from tilesplat.splat.backends.targets import ShrunkViews, target_of
from tilesplat.splat.datasets import memory
from tilesplat.splat.datasets.summary import CaptureSummary

from support.captures import assert_same_views, make_model, save_image, write_colmap
from support.training import same_scene, train


def set_memory(monkeypatch, budget):
    monkeypatch.setattr(
        memory, "MEMORY_SHARE", memory.MEMORY_SHARE * budget / memory.memory_budget()
    )


@pytest.mark.skipif(sys.platform != "linux", reason="counts the entries of /proc")
def test_photos_past_the_budget_take_no_memory_and_one_handle(tmp_path, monkeypatch):
    model = make_model(40)
    model.cameras[7] = ("PINHOLE", 400, 300, [500, 520, 190, 160])
    for shot in model.shots:
        shot.pixels = shot.pixels.repeat(10, 0).repeat(10, 1)
        save_image(tmp_path / "images" / shot.name, shot.pixels, format="BMP")
    write_colmap(tmp_path, model, photos=None)
    total = CaptureSummary(tmp_path).pixel_bytes
    set_memory(monkeypatch, total / 10)
    handles = len(list(Path("/proc/self/fd").iterdir()))
    tracemalloc.start()
    try:
        capture, cache = load_capture(tmp_path), ShrunkViews()
        for view in capture.views:
            cache.get(target_of(view, 1.4))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < total / 2
    assert len(list(Path("/proc/self/fd").iterdir())) <= handles + 1
    assert_same_views(capture, model)
    assert "temporary file" in capture.notes[-1]
    assert CaptureSummary(tmp_path).pixel_bytes_in_memory == pytest.approx(total / 10, abs=2)


def test_spilled_photos_train_the_same_scene(tiny, tiny_folder, monkeypatch):
    expected = train(tiny, steps=12).scene()
    set_memory(monkeypatch, 1)
    spilled = load_capture(tiny_folder, hold_out=True)
    assert not any(isinstance(view.pixels.base, np.ndarray | None) for view in spilled.views)
    assert same_scene(train(spilled, steps=12).scene(), expected)


@pytest.mark.parametrize("read", [load_capture, CaptureSummary])
def test_a_full_disk_is_reported_before_any_photo_is_decoded(tiny_folder, monkeypatch, read):
    set_memory(monkeypatch, 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    monkeypatch.delattr("tilesplat.splat.datasets.images.views.decode_photo")
    with pytest.raises(InputError, match=r"(?s)temporary space.*\(downscale\).*TMPDIR"):
        read(tiny_folder)

"""Past each limit of docs/limits.md, the answer is a refusal that comes before the work."""

import json
import tracemalloc
from contextlib import contextmanager

import pytest
import torch
from PIL import Image

from tilesplat.codec import VideoWriter, ply, read_scene, write_scene
from tilesplat.splat import Gaussians, InputError, load_capture
from tilesplat.splat.io import memory

from support.scene_files import cloud


def vast(count, degree=0):
    """It takes no memory until something touches it."""
    shapes = (3,), (4,), (3,), (), ((degree + 1) ** 2, 3)
    return Gaussians(*(torch.ones(1, *shape).expand(count, *shape) for shape in shapes))


@contextmanager
def refused(message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.fixture
def limit_memory(tmp_path, monkeypatch):
    """As a batch system does: on a group above the process's own."""
    (tmp_path / "groups/job/step").mkdir(parents=True)
    (tmp_path / "groups/job/step/memory.max").write_text("max\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path / "groups")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")

    def limit(size):
        (tmp_path / "groups/job/memory.max").write_text(f"{size}\n")
        memory.total_memory.cache_clear()

    yield limit
    memory.total_memory.cache_clear()


@pytest.mark.filterwarnings("ignore::tilesplat.codec.SceneWarning")
@pytest.mark.parametrize("suffix", ["ply", "compressed.ply", "spz", "glb", "splat", "tsplat"])
def test_a_scene_too_large_for_memory_is_not_read_or_coded(tmp_path, limit_memory, suffix):
    write_scene(path := tmp_path / f"a.{suffix}", cloud(600, 0))
    limit_memory(30_000)
    with refused("GB of memory"):
        read_scene(path)
    if suffix != "ply":  # which is written a block at a time
        with refused("would need .* of memory"):
            write_scene(path, vast(10**7))


@pytest.mark.parametrize(
    ("name", "count", "message"),
    [
        ("a.glb", 77_000_000, "at most 4.3"),
        ("a.sog", 270_000_000, "at most 268,304,400"),
        ("a.tsplat", 2**30, "at most 1,073,7"),
    ],
)
def test_more_than_a_format_holds_is_refused(tmp_path, name, count, message):
    with refused(message):
        write_scene(tmp_path / name, vast(count))
    assert not list(tmp_path.iterdir())


def test_a_ply_that_could_not_be_read_back_is_not_written(tmp_path):
    with refused("stop at 4"):
        write_scene(tmp_path / "a.ply", vast(1, degree=5))
    with refused("stop at 4"):
        ply.write_in_pieces(tmp_path / "a.ply", vast(1, degree=5))


def test_more_than_a_video_frame_holds_is_refused(tmp_path):
    with refused("up to 16,777,216"), VideoWriter(tmp_path / "a.tsvideo") as writer:
        writer.write(vast(2**24 + 1))


def test_a_photo_too_long_to_draw_loads_only_when_downscaled(tmp_path):
    Image.new("RGB", (33_000, 2)).save(tmp_path / "a.png")
    frame = {"file_path": "a.png", "transform_matrix": torch.eye(4).tolist()}
    (tmp_path / "transforms.json").write_text(json.dumps({"fl_x": 20_000, "frames": [frame]}))
    with pytest.raises(InputError, match=r"(?s)32,768 a side.*downscale=2"):
        load_capture(tmp_path)
    assert load_capture(tmp_path, downscale=2).views[0].camera.width == 16_500


@pytest.mark.parametrize("more", [[], ["--check"], ["--workers=2"]], ids=str)
def test_a_run_too_large_for_memory_is_not_begun(
    tilesplat, tmp_path, tiny_folder, limit_memory, more
):
    limit_memory(10**9)
    flags = "-o", tmp_path / "a", "--backend", "cpu", "--max-gaussians", 10**7
    result = tilesplat("train-scene", tiny_folder, *flags, *more)
    assert result.code == 2 and "10,000,000 Gaussians would need" in result.err
    assert "Loading" not in result.err


def test_a_picture_too_large_for_memory_is_not_drawn(tilesplat, tmp_path, limit_memory):
    write_scene(scene := tmp_path / "a.ply", cloud(10, 0))
    limit_memory(4 * 10**8)
    result = tilesplat("render-scene", scene, "-o", tmp_path / "a.png", "--size", "2000x2000")
    assert result.code == 2 and "a picture of 2000x2000 would need" in result.err

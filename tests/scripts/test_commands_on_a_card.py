"""Each command that uses a card, from end to end, beside the same command on the CPU."""

import json

import numpy as np
import pytest
from PIL import Image

from tilesplat.codec import read_scene
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.mesh.depth_maps import DepthMap
from tilesplat.splat.rendering.renderer import Renderer

from support import rig
from support.cards import NEEDS_GPU

pytestmark = NEEDS_GPU
BACKENDS = "cuda", "cpu"
RUN = "--steps=260", "--eval", "--max-gaussians=1001"


@pytest.fixture
def run(tilesplat):
    def succeeding(*arguments):
        result = tilesplat(*arguments)
        assert result.code == 0, result.err
        assert "Using the CPU" not in result.err

    return succeeding


@pytest.fixture
def trained(run, tiny_folder, tmp_path):
    run("train-scene", tiny_folder, "-o", tmp_path / "run", *RUN)
    return tmp_path / "run"


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def pictures(run, scene, cameras, folder, *flags):
    run("render-scene", scene, "-o", folder, "--cameras", cameras, *flags)
    return np.array([np.asarray(Image.open(file)) for file in sorted(folder.glob("*.png"))], float)


@pytest.mark.parametrize(
    "flags", ["", "--surface", "--max-resident=400", "--exposure --refine-poses --antialiased"]
)
def test_training_ends_as_on_the_cpu(run, tiny_folder, tmp_path, flags):
    for name in BACKENDS:
        run(
            "train-scene",
            tiny_folder,
            "-o",
            tmp_path / name,
            *RUN,
            *flags.split(),
            "--backend",
            name,
        )
    found, expected = (metrics(tmp_path / name) for name in BACKENDS)
    assert found["backend"] == BACKENDS[0]
    assert found["psnr"] == pytest.approx(expected["psnr"], abs=0.5)
    assert len(read_scene(tmp_path / BACKENDS[0])) == found["gaussians"]


def test_a_run_resumes_on_the_card_on_the_cpu_and_paged(run, trained, tiny_folder):
    before = metrics(trained)
    assert before["backend"] == BACKENDS[0]
    for steps, flag in (300, "--backend=auto"), (320, "--backend=cpu"), (360, "--max-resident=400"):
        run("train-scene", tiny_folder, "-o", trained, "--resume", "--steps", steps, flag)
        assert metrics(trained)["steps"] == steps
        assert metrics(trained)["psnr"] > before["psnr"] - 0.5


@pytest.mark.parametrize("flags", ["--depth", "--max-resident=300"])
def test_a_scene_renders_as_on_the_cpu(run, trained, tmp_path, flags):
    found, expected = (
        pictures(run, trained, trained, tmp_path / name, flags, "--backend", name)
        for name in BACKENDS
    )
    assert expected.std() > 10
    assert np.square(found - expected).mean() < 0.1


def test_a_scene_that_the_card_converts_and_draws_from_blocks_looks_like_its_source(
    run, trained, tmp_path
):
    run("convert-scene", trained, small := tmp_path / "small.tsplat", "--backend", BACKENDS[0])
    found, expected = (
        pictures(run, small, trained, tmp_path / name, "--backend", name) for name in BACKENDS
    )
    assert np.square(found - expected).mean() < 0.1
    source = pictures(run, trained, trained, tmp_path / "source")
    assert np.square(found - source).mean() < 255**2 * 1e-3  # 30 dB


def test_the_depth_maps_of_a_mesh_are_the_cpu_s(trained, tiny):
    """They are all that `mesh-scene` asks of a card, and need no Open3D."""
    scene, camera = read_scene(trained).moved_to(tiny.origin), tiny.views[0].camera
    found, expected = (
        DepthMap.of(Renderer(scene, get_backend(n)), camera).depths for n in BACKENDS
    )
    assert (expected < 100).mean() > 0.2
    assert np.isclose(found, expected, rtol=1e-4).mean() > 0.99


def test_footage_is_trained_coded_and_decoded_as_on_the_cpu(run, tmp_path):
    (clip := tmp_path / "clip").mkdir()
    clip = rig.write_panoptic(clip, 3)
    budget = "--steps=100", "--frame-steps=10", "--max-gaussians=700", "--eval"
    for name in BACKENDS:
        run("train-video", clip, "-o", tmp_path / name, *budget, "--backend", name)
    found, expected = (metrics(tmp_path / name) for name in BACKENDS)
    assert (found["frames"], found["backend"]) == (3, BACKENDS[0])
    assert found["psnr"] == pytest.approx(expected["psnr"], abs=1)
    decoded = []
    for name in BACKENDS:
        video, frames = tmp_path / f"{name}.tsvideo", tmp_path / f"{name}-frames"
        run("encode-video", tmp_path / BACKENDS[0], "-o", video, "--backend", name)
        run("decode-video", video, "-o", frames, "--backend", name)
        decoded.append([path.read_bytes() for path in sorted(frames.rglob("*.ply"))])
    assert len(decoded[0]) == 3 and decoded[0] == decoded[1]

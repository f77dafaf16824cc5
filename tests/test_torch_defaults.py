"""A program may set torch's default dtype and device. No result of ours depends on them."""

import ast
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from tilesplat.codec import VideoReader, VideoWriter, read_scene, write_scene
from tilesplat.raster import rasterization
from tilesplat.splat import Hyperparameters, Settings, Trainer, load_capture

from support import rig

ROOT = Path(__file__).parents[1]
FOLDERS = "raster", "splat", "codec", "distributed", "viewer", "scripts"
FLOAT_FACTORIES = {"empty", "zeros", "ones", "full", "eye", "linspace", "rand", "randn"}
FACTORIES = FLOAT_FACTORIES | {"tensor", "as_tensor", "arange", "randint", "randperm"}
FORMATS = "ply", "compressed.ply", "splat", "spz", "sog", "glb", "tsplat"


@contextmanager
def defaults(dtype, device):
    torch.set_default_dtype(dtype)
    try:
        with torch.device(device):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def tensors_of(scene):
    return [scene.means, scene.quats, scene.log_scales, scene.logit_opacities, scene.sh]


def use_the_library(capture, folder):
    folder.mkdir()
    results = []
    remedies = {"exposure": True, "refine_poses": True, "sky": True}
    for backend, settings in [
        ("reference", Settings(steps=2, max_gaussians=50, refine_poses=True)),
        ("cpu", Settings(steps=40, max_gaussians=900, surface=True)),
        ("cpu", Settings(steps=120, max_gaussians=900, **remedies)),
    ]:
        trainer = Trainer(load_capture(capture), settings, backend=backend)
        for _ in trainer.steps():
            pass
        results += tensors_of(scene := trainer.scene())
    results += tensors_of(Trainer(trainer.capture, settings, scene, backend="cpu").scene())
    often = Settings(steps=9, hyperparameters=Hyperparameters(densify_every=3))
    mcmc = Trainer(trainer.capture, often, strategy="mcmc", backend="cpu")
    results += [tensor for _ in mcmc.steps() for tensor in tensors_of(mcmc.scene())]
    for suffix in FORMATS:
        write_scene(folder / f"a.{suffix}", scene)
        results += tensors_of(read_scene(folder / f"a.{suffix}"))
    with VideoWriter(folder / "a.tsvideo") as writer:
        writer.write(scene), writer.write(scene)
    with VideoReader(folder / "a.tsvideo") as reader:
        results += tensors_of(reader[1])
    camera, means = scene.home, scene.means.clone().requires_grad_()
    view = (torch.from_numpy(m).float()[None] for m in (camera.world_to_camera, camera.intrinsics))
    splats = means, scene.quats, scene.scales, scene.opacities, scene.sh
    colors = rasterization(*splats, *view, 64, 48, sh_degree=3, render_mode="RGB+ED")[0]
    colors.sum().backward()
    return [*results, colors.detach(), means.grad]


@pytest.fixture(scope="module")
def usual(tiny_folder, tmp_path_factory):
    return use_the_library(tiny_folder, tmp_path_factory.mktemp("usual") / "files")


@pytest.mark.filterwarnings("ignore::tilesplat.codec.SceneWarning")
@pytest.mark.parametrize(
    "chosen", [(torch.float64, "cpu"), (torch.float32, "meta"), (torch.bfloat16, "cpu")], ids=str
)
def test_the_library_gives_the_same_bits_under_other_defaults(usual, tiny_folder, tmp_path, chosen):
    with defaults(*chosen):
        found = use_the_library(tiny_folder, tmp_path / "files")
    for ours, expected in zip(found, usual, strict=True):
        torch.testing.assert_close(ours, expected, rtol=0, atol=0)


def test_footage_trains_to_the_same_bits_under_other_defaults(tilesplat, tmp_path):
    clip = rig.write_panoptic(tmp_path / "clip", 2)
    flags = "--steps=30", "--frame-steps=2", "--max-gaussians=500", "--backend=cpu"
    assert tilesplat("train-video", clip, "-o", tmp_path / "usual", *flags).code == 0
    with defaults(torch.float64, "meta"):
        assert tilesplat("train-video", clip, "-o", tmp_path / "other", *flags).code == 0
    usual, other = (
        read_scene(tmp_path / f"{n}/frames/frame_00001.ply") for n in ("usual", "other")
    )
    np.testing.assert_array_equal(other.means, usual.means)


def left_to_defaults(source):
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call):
            module, _, name = ast.unparse(call.func).rpartition(".")
            given = {keyword.arg for keyword in call.keywords}
            needed = {"device", "dtype"} if name in FLOAT_FACTORIES else {"device"}
            if module == "torch" and name in FACTORIES and not (None in given or needed <= given):
                yield call.lineno


def test_every_new_tensor_names_its_device_and_type():
    """This covers what only a card, or several ranks, would run."""
    assert [*left_to_defaults("torch.empty(3, device=d)\ntorch.arange(3, device=d)")] == [1]
    paths = [path for name in FOLDERS for path in (ROOT / name).rglob("*.py")]
    library = [path for path in paths if "bench" not in path.parts]
    assert len(library) > 100
    assert not [f"{p}:{n}" for p in library for n in left_to_defaults(p.read_text("utf-8"))]

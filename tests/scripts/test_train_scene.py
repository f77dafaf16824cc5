import json
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from tilesplat.codec import read_scene
from tilesplat.codec.run.folder import RunFolder
from tilesplat.raster import rasterization
from tilesplat.splat import Hyperparameters, MCMCStrategy, Settings, Trainer
from tilesplat.splat.train import trainer

from support.commands import BIN
from support.forking import Forked


@pytest.fixture
def train(tilesplat, tiny_folder, tmp_path):
    return lambda *flags, out="run": tilesplat(
        "train-scene", tiny_folder, "-o", tmp_path / out, "--backend", "cpu", *flags
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def test_the_reported_psnr_is_true_of_the_exported_files(train, tmp_path):
    assert train("--steps", 300, "--eval").code == 0
    run = tmp_path / "run"
    scene, scores = read_scene(run / "scene.ply"), []
    cameras = json.loads((run / "cameras.json").read_text())
    assert [camera["held_out"] for camera in cameras] == [i % 8 == 0 for i in range(12)]
    for camera in cameras[::8]:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = camera["rotation"], camera["position"]
        lens = [[camera["fx"], 0, camera["cx"]], [0, camera["fy"], camera["cy"]], [0, 0, 1]]
        image = rasterization(
            *(scene.means, scene.quats, scene.scales, scene.opacities, scene.sh),
            *(torch.tensor(np.linalg.inv(pose))[None], torch.tensor([lens]), 64, 48),
            sh_degree=3,
            backend="reference",
        )[0][0]
        photo = np.asarray(Image.open(camera["photo"])) / 255
        scores.append(-10 * np.log10(np.square(image.clamp(0, 1).numpy() - photo).mean()))
    reported = metrics(run)
    assert reported["psnr"] == pytest.approx(np.mean(scores), abs=0.005)
    assert (reported["steps"], reported["gaussians"], reported["backend"]) == (
        300,
        len(scene),
        "cpu",
    )
    assert 0.5 < reported["ssim"] < 1
    assert [Image.open(p).size for p in (run / "held-out").rglob("*.png")] == [(128, 48)] * 2


def test_flags_reach_the_scene(train, tmp_path):
    flags = "--sh-degree 1 --max-gaussians 50 --background white --up -y --downscale 2 --steps 3"
    assert train(*flags.split(), "--backend", "reference").code == 0
    scene = read_scene(tmp_path / "run/scene.ply")
    assert (scene.sh_degree, scene.background, scene.up) == (1, (1, 1, 1), (0, -1, 0))
    assert len(scene) <= 50
    assert scene.home.width == 32
    assert metrics(tmp_path / "run")["backend"] == "reference"
    assert "psnr" not in metrics(tmp_path / "run")


def test_init_starts_from_a_scene(train, tmp_path):
    train("--steps", 250, out="first")
    assert train("--steps", 1, "--init", tmp_path / "first/scene.ply").code == 0
    assert metrics(tmp_path / "run")["gaussians"] == metrics(tmp_path / "first")["gaussians"]


def test_a_result_is_replaced_only_when_asked(train, tmp_path):
    train("--steps", 5, "--eval")
    run = tmp_path / "run"
    (run / "held-out/notes.txt").write_text("mine")
    before = contents(run)
    refused = train("--steps", 6)
    assert (refused.code, contents(run)) == (2, before)
    assert "--overwrite" in refused.err
    assert train("--overwrite", "--init", tmp_path / "missing.ply").code == 2
    assert contents(run) == before
    assert train("--steps", 6, "--overwrite").code == 0
    assert metrics(run)["steps"] == 6
    assert [path.name for path in (run / "held-out").iterdir()] == ["notes.txt"]


def test_resuming_a_finished_run_says_so_and_changes_nothing(train, tmp_path):
    train("--steps", 5, "--eval")
    before = contents(tmp_path / "run")
    result = train("--resume", "--steps", 3, "--backend", "reference")
    assert (result.code, contents(tmp_path / "run")) == (0, before)
    assert "finished" in result.err
    (tmp_path / "run/scene.ply").unlink()
    assert train("--resume").code == 0
    assert (tmp_path / "run/scene.ply").read_bytes() == before[tmp_path / "run/scene.ply"]


@pytest.mark.parametrize(("failures", "code"), [(1, 0), (2, 1)])
def test_a_save_that_runs_out_of_memory_is_tried_again(train, monkeypatch, failures, code):
    def write(*arguments):
        if attempts.append(arguments) or len(attempts) <= failures:
            torch.empty(2**60, dtype=torch.uint8)

    attempts = []
    monkeypatch.setattr(trainer, "write_checkpoint", write)
    result = train("--steps", 2)
    assert result.code == code
    assert ("out of memory" in result.err) == bool(code)


def test_resuming_takes_a_longer_budget_and_refuses_other_changes(train, tmp_path):
    train("--steps", 5)
    refused = train("--resume", "--sh-degree", 2)
    assert refused.code == 2
    assert "--sh-degree 3" in refused.err
    assert train("--resume", "--steps", 9, "--seed", 0).code == 0
    assert metrics(tmp_path / "run")["steps"] == 9


@pytest.fixture(scope="module")
def uninterrupted(tiny_folder, tmp_path_factory):
    """A command that lacks only its output folder, and the scene that it makes."""
    command = [BIN / "train-scene", tiny_folder, "--steps", "400", "--backend", "cpu", "-o"]
    folder = tmp_path_factory.mktemp("whole")
    assert Forked([*command, folder]).wait() == 0
    return command, (folder / "scene.ply").read_bytes()


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_prints_a_command_that_finishes_it_exactly(
    uninterrupted, tmp_path, number
):
    out = tmp_path / "café 庭 (2)"
    command = [*uninterrupted[0], out]
    heed = partial(signal.signal, number, signal.SIG_DFL)  # even if the tests run under nohup
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while "Training" not in (line := process.stderr.readline()):
            assert line
        process.send_signal(number)
        said = process.stderr.read()
    assert process.returncode == 1
    assert [path.name for path in out.iterdir()] == ["checkpoint.safetensors"]
    name, *arguments = shlex.split(said.splitlines()[-1])
    subprocess.run([BIN / name, *arguments], check=True, capture_output=True)
    assert (out / "scene.ply").read_bytes() == uninterrupted[1]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--steps 0", "steps"),
        ("--time -1", "time"),
        ("--downscale 0.5", "downscale"),
        ("--downscale 1000", "downscale"),
        ("--sh-degree 7", "sh-degree"),
        ("--max-gaussians 0", "max-gaussians"),
        ("--backend abacus", "abacus"),
        ("--background mauve", "mauve"),
        ("--up 0,0,0", "--up"),
        ("--preset huge", "huge"),
        ("--init nowhere.ply", "nowhere.ply"),
        ("--resume", "checkpoint"),
        ("--resume --overwrite", "--overwrite"),
        ("--demo", "--demo"),
    ],
)
def test_bad_flags_get_a_message_and_leave_nothing(train, tmp_path, flags, named):
    result = train(*flags.split(), out="deep/run")
    assert result.code == 2
    assert named in result.err
    assert not list(tmp_path.iterdir())


def test_a_broken_capture_is_named_with_a_remedy(tilesplat, tiny_folder, tmp_path):
    capture = shutil.copytree(tiny_folder, tmp_path / "capture")
    (capture / "transforms.json").write_text('{"frames": [')
    for path, named in (capture, "transforms.json"), (tmp_path / "absent", "absent"):
        result = tilesplat("train-scene", path, "-o", tmp_path / "run")
        cause, remedy = result.err.splitlines()
        assert (result.code, cause.startswith("error: "), named in cause) == (2, True, True)
        assert remedy


def test_an_output_that_is_a_file_or_in_use_is_refused(train, tmp_path):
    (tmp_path / "file").write_text("mine")
    assert train(out="file").code == 2
    if sys.platform != "win32":
        with RunFolder(tmp_path / "run").claimed():
            assert "another run" in train().err


def test_the_demo_evaluates_and_leaves_pictures(tilesplat, tmp_path):
    flags = "--steps", 1500, "--downscale", 2
    result = tilesplat("train-scene", "--demo", "-o", tmp_path, *flags)
    assert result.code == 0
    assert metrics(tmp_path)["psnr"] > 30.9
    assert metrics(tmp_path)["verdict"] == "good" and "warning" not in result.out + result.err
    assert len(list((tmp_path / "held-out").rglob("*.png"))) == 6


@pytest.mark.parametrize(
    ("name", "downscale", "least"),
    [("bonsai", 4, 28.2), ("fox", 8, 31.55), ("lego", 2, 31.7)],
)
def test_real_captures_train_with_the_defaults(tilesplat, data, tmp_path, name, downscale, least):
    flags = "--eval", "--steps", 1000, "--downscale", downscale
    assert tilesplat("train-scene", data / name, "-o", tmp_path, *flags).code == 0
    assert metrics(tmp_path)["psnr"] > least and metrics(tmp_path)["verdict"] == "good"


def test_the_strategy_and_the_config_are_used_and_are_kept_on_resuming(train, tiny, tmp_path):
    config = tmp_path / "own.toml"
    config.write_text("densify_every = 4\nssim_weight = 0.5\n", "utf-8-sig", newline="\r\n")
    assert train("--steps", 3, "--eval", "--strategy", "mcmc", "--config", config).code == 0
    expected = Trainer(tiny, Settings(steps=12), tmp_path / "run", backend="cpu")
    assert isinstance(expected.strategy, MCMCStrategy)
    assert expected.hyperparameters == Hyperparameters(densify_every=4, ssim_weight=0.5)
    assert [progress.gaussians for progress in expected.steps()][-1] > 600

    config.write_text("densify_every = 4")
    result = train("--resume", "--config", config)
    assert result.code == 2 and "started with ssim_weight = 0.5" in result.err
    result = train("--resume", "--strategy", "default")
    assert result.code == 2 and "started with --strategy mcmc" in result.err
    config.unlink()
    assert train("--resume", "--steps", 12).code == 0
    assert read_scene(tmp_path / "run/scene.ply").means.equal(expected.scene().means)


@pytest.mark.parametrize("check", [[], ["--check"]])
def test_a_wrong_strategy_or_config_is_refused_before_any_work(train, tmp_path, check):
    (tmp_path / "own.toml").write_text("mean_lr = 0.1")
    result = train("--config", tmp_path / "own.toml", *check)
    assert result.code == 2 and "The nearest is means_lr" in result.err
    result = train("--strategy", "mcnc", *check)
    assert result.code == 2 and "--strategy: 'mcnc'" in result.err
    assert not (tmp_path / "run").exists()

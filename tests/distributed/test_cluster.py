"""`Cluster` from Python, with real processes."""

import gc
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch

from tilesplat.codec import read_scene
from tilesplat.distributed import Cluster, watchdog
from tilesplat.splat import InputError, Settings, Trainer, evaluate, render
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.selfcheck import random_params_and_steps, run_step
from tilesplat.splat.errors import WorkerError

from support.forking import Forked
from support.sharded_checks import assert_same_sharded_step
from support.training import EVERYTHING, SURFACE, depth_and_alpha_loss, psnr, same_scene, train

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
BRIEF = Settings(steps=12, max_gaussians=400)


@pytest.fixture
def cluster(forking, tmp_path):
    with Cluster(2, max_resident=256, page_dir=tmp_path, backend="cpu") as running:
        yield running


def finished(trainer):
    for _ in trainer.steps():
        pass
    return trainer


def test_surfaces_and_custom_losses_take_one_device_s_step(cluster):
    for surface, losses in (
        (SURFACE, []),
        (None, [depth_and_alpha_loss]),
        (SURFACE, [depth_and_alpha_loss]),
    ):
        params, (step, *_) = random_params_and_steps(**EVERYTHING)
        step, model = replace(step, surface=surface), cluster.new_model()
        model.fill(params)
        assert min(model.figures()["gaussians"]) > 50
        assert_same_sharded_step(
            model, params, step, run_step(CpuBackend(), params, step, losses), losses
        )


def test_a_surface_run_ends_as_one_device_s(cluster, tiny):
    settings = {"steps": 130, "max_gaussians": 500, "surface": True}
    shared, alone = train(tiny, backend=cluster, **settings), train(tiny, **settings)
    plain = train(tiny, **settings | {"surface": False})

    def flatness(trainer):
        sizes = trainer.scene().log_scales.sort().values
        return (sizes[:, 1] - sizes[:, 0]).median()

    assert psnr(shared) == pytest.approx(psnr(alone), abs=0.5)
    assert abs(flatness(shared) - flatness(alone)) < 0.2 * (flatness(alone) - flatness(plain))


def test_a_loss_that_raises_or_a_ctrl_c_loses_nothing(cluster, tiny):
    """The losses are closures, which could not have been sent to another process."""
    names = []

    def sound(picture, view):
        return 0.1 * picture.depth.mean()

    def unreliable(picture, view):
        names.append(view.name)
        if len(names) == 3:
            raise KeyError(view.name)
        if len(names) == 5:
            return picture.color.mean() * torch.nan
        return sound(picture, view)

    def interrupted(picture, view):
        signal.raise_signal(signal.SIGINT)
        return 0

    trainer = Trainer(tiny, BRIEF, losses=[unreliable], backend=cluster)
    for words in "unreliable: it raised KeyError", "unreliable: it is nan":
        with pytest.raises(InputError, match=words):
            finished(trainer)
    expected = finished(Trainer(tiny, BRIEF, losses=[sound], backend=cluster)).scene()
    assert same_scene(finished(trainer).scene(), expected)
    assert set(names) <= {view.name for view in tiny.training_views}

    trainer = Trainer(tiny, BRIEF, losses=[interrupted], backend=cluster)
    with pytest.raises(KeyboardInterrupt):
        finished(trainer)
    assert len(trainer.scene()) == len(trainer.model) > 0


def test_drawing_one_scene_leaves_another_that_is_being_trained(
    cluster, tiny, finished_run, tmp_path
):
    other, camera = read_scene(finished_run), tiny.views[0].camera
    expected = finished(Trainer(tiny, BRIEF, backend=cluster)).scene()
    trainer = Trainer(tiny, BRIEF, backend=cluster)
    for progress in trainer.steps():
        if progress.step == 5:
            shared, alone = (render(other, camera, backend=where) for where in (cluster, "cpu"))
    assert same_scene(trainer.scene(), expected)
    assert alone.color.std() > 0.05
    torch.testing.assert_close(shared.color, alone.color, atol=2e-3, rtol=0)
    torch.testing.assert_close(shared.depth_sum, alone.depth_sum, atol=1e-2, rtol=0)
    scores = [evaluate(other, tiny.views[:2], backend=where).psnr for where in (cluster, "cpu")]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)

    gc.collect()
    trainer.scene()  # the next message frees the scenes that nothing refers to
    pages = sum(len(report.counts) for report in trainer.model._reports)
    assert len(list(tmp_path.rglob("*.page"))) == pages

    with pytest.raises(InputError, match="already running"):
        Cluster(2, backend="cpu").start()
    cluster.close()
    assert not list(tmp_path.iterdir())
    with pytest.raises(WorkerError, match="before the cluster is closed"):
        trainer.scene()
    with pytest.raises(InputError, match="not running"):
        render(other, camera, backend=cluster)


def test_a_dead_worker_raises_an_error_and_does_not_end_the_program(cluster, tiny, monkeypatch):
    exits, trainer = [], Trainer(tiny, BRIEF, backend=cluster)
    monkeypatch.setattr(watchdog, "exit_at_once", lambda: exits.append(1))
    monkeypatch.setattr(watchdog, "GRACE_SECONDS", 0)
    cluster._group._processes._processes[0].kill()
    assert cluster._group._watchdog.first_cause()
    time.sleep(2 * watchdog.POLL_SECONDS)
    assert not exits
    monkeypatch.setattr(watchdog, "GRACE_SECONDS", 60)
    with pytest.raises(WorkerError, match="worker 1 was killed by SIGKILL"):
        finished(trainer)


def test_a_cluster_of_one_worker_is_one_device(tiny):
    with Cluster(1, backend="cpu") as cluster:
        assert same_scene(
            train(tiny, backend=cluster, steps=5).scene(), train(tiny, steps=5).scene()
        )


def test_a_script_under_torchrun_runs_its_block_on_rank_0_only(tiny_folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "TILESPLAT_THREADS": "1"}
    job |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], "2")
    command = [sys.executable, "-m", "support.cluster_script", tiny_folder]
    pipes = {"stdout": subprocess.PIPE, "text": True}
    ranks = [Forked(command, env=os.environ | job | {"RANK": rank}, **pipes) for rank in "01"]
    said = [rank.communicate(timeout=120)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert said == ["trained on 2 ranks\nUse one cluster for all of the program's work.\n", ""]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"workers": 0}, "workers: 0 is out of range"),
        ({"workers": 2.5}, "whole number"),
        ({"max_resident": 3}, "max_resident: 3 is out of range"),
        ({"page_dir": "."}, "page_dir: it is for max_resident"),
        ({"max_resident": 999, "page_dir": "/nowhere"}, "Check page_dir"),
        ({"without": "geometric"}, "without: it is for workers"),
        ({"workers": 2, "without": ["tiles"]}, "'tiles' is not a saving"),
        ({"workers": 2, "backend": "reference"}, "cannot draw a part of a scene"),
    ],
)
def test_senseless_arguments_are_refused_by_their_python_names(arguments, words):
    with pytest.raises(InputError, match=words) as refusal:
        Cluster(**arguments).start()
    assert "--" not in str(refusal.value)

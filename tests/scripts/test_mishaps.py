"""Commands in trouble. tests/faults troubles them at random; these are the cases that it lacks."""

import errno
import json
import os
import re
import shutil
import signal
import sys
import time
import weakref
from datetime import timedelta

import pytest

from tilesplat.codec import convert, ply, read_scene, write_scene
from tilesplat.codec.run import saving, scene_run
from tilesplat.distributed import messages, process_group
from tilesplat.splat.datasets.video.sources import open_source
from tilesplat.splat.errors import InputError, WorkerError
from tilesplat.splat.train import trainer
from tilesplat.splat.train.checkpoint import read_checkpoint

from support import rig
from support.scene_files import cloud

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
BRIEF = "--steps", 4, "--max-gaussians", 100, "--downscale", 4, "--backend", "cpu"


@pytest.fixture
def capture(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "capture")


@pytest.fixture
def train(tilesplat, capture, tmp_path):
    return lambda *flags: tilesplat("train-scene", capture, "-o", tmp_path / "run", *BRIEF, *flags)


@pytest.fixture
def fill_disk(monkeypatch):
    """Makes checkpoints fail, for as long as `is_full` says so of the attempt's number."""

    def fill(is_full):
        def write(path, checkpoint, usual=trainer.write_checkpoint):
            if attempts.append(path) or is_full(len(attempts)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))
            usual(path, checkpoint)

        attempts = []
        monkeypatch.setattr(trainer, "write_checkpoint", write)
        monkeypatch.setattr(saving.Saver, "is_due", lambda _: True)

    return fill


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_training_goes_on_past_checkpoints_that_do_not_fit(train, fill_disk, tmp_path):
    fill_disk(lambda attempt: attempt <= 3)
    result = train()
    assert (result.code, result.err.count("checkpoint.safetensors: No space")) == (0, 1)
    assert read_checkpoint(tmp_path / "run/checkpoint.safetensors").state.step == 4


def test_a_scene_whose_checkpoint_does_not_fit_is_kept_and_the_run_it_replaces_goes(
    train, fill_disk, tmp_path
):
    train("--eval")
    fill_disk(lambda _: True)
    result = train("--overwrite", "--sh-degree", 1)
    assert result.code == 1 and "The trained scene is whole" in result.err
    assert "--resume" not in result.err
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == [
        "cameras.json",
        "scene.ply",
    ]
    assert read_scene(tmp_path / "run").sh_degree == 1


@posix_only
@pytest.mark.parametrize("is_freed", [True, False])
def test_a_long_run_that_is_stopped_waits_for_room_until_it_is_stopped_again(
    train, fill_disk, monkeypatch, tmp_path, is_freed
):
    def is_full(attempt):
        if attempt == 1:
            signal.raise_signal(signal.SIGTERM)
        if attempt == 4 and not is_freed:
            signal.raise_signal(signal.SIGINT)
        return attempt < 4 or not is_freed

    def write(run, usual=scene_run.SceneRun._write_checkpoint):
        run.trainer.state.seconds += 3600
        usual(run)

    fill_disk(is_full)
    monkeypatch.setattr(scene_run.SceneRun, "_write_checkpoint", write)
    monkeypatch.setattr(saving, "RETRY_SECONDS", 0)
    result = train()
    assert result.code == 1 and "of training is unsaved" in result.err
    assert ("Stopped at step 2, and saved" in result.err) == is_freed
    assert (tmp_path / "run/checkpoint.safetensors").exists() == is_freed


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_log_on_a_full_disk_does_not_end_the_run(train, monkeypatch, tmp_path):
    with open("/dev/full", "wb", buffering=0) as full, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys.stderr, "write", lambda text: full.write(text.encode()))
        assert train().code == 0
    assert (tmp_path / "run/metrics.json").exists()


@pytest.mark.parametrize(
    ("given", "output"),
    [(".", "."), ("transforms.json", "."), (".", "images"), (".", "../link")],
)
def test_the_output_is_never_the_capture_itself(tilesplat, capture, given, output):
    (capture / "cameras.json").write_text("another tool's")
    (capture.parent / "link").symlink_to(capture)
    before = contents(capture)
    result = tilesplat(
        "train-scene", capture / given, "-o", capture / output, "--overwrite", *BRIEF
    )
    assert (result.code, contents(capture)) == (2, before)
    assert "never written to" in result.err


def test_a_capture_among_a_run_s_pictures_is_refused_and_a_run_inside_one_is_not(
    tilesplat, capture, tmp_path
):
    assert tilesplat("train-scene", capture, "-o", capture / "run", *BRIEF).code == 0
    before = contents(moved := capture.rename(tmp_path / "held-out"))
    assert tilesplat("train-scene", moved, "-o", tmp_path, "--overwrite", *BRIEF).code == 2
    assert contents(moved) == before


def test_one_command_s_run_is_not_overwritten_by_the_other_s(tilesplat, train, tmp_path):
    train()
    result = tilesplat("train-video", tmp_path / "unread", "-o", tmp_path / "run", "--overwrite")
    assert result.code == 2 and "a run of train-scene" in result.err
    (tmp_path / "run/motion.safetensors").touch()
    assert "a run of train-video" in train("--overwrite").err


def test_a_run_resumes_on_its_moved_capture_and_not_on_a_changed_one(
    tilesplat, train, capture, tmp_path
):
    train()
    resume = "train-scene", "-o", tmp_path / "run", "--resume", "--steps", 6
    before, moved = contents(tmp_path / "run"), capture.rename(tmp_path / "moved")
    assert f"{capture}: does not exist" in tilesplat(*resume).err
    poses = json.loads(original := (moved / "transforms.json").read_text())
    poses["frames"][3]["transform_matrix"][0][3] += 0.01
    (moved / "transforms.json").write_text(json.dumps(poses))
    result = tilesplat(*resume, moved)
    assert (result.code, contents(tmp_path / "run")) == (2, before)
    assert "not those that the checkpoint was trained on" in result.err
    (moved / "transforms.json").write_text(original)
    assert tilesplat(*resume, moved).code == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_unicode_go_through_every_command(tilesplat, capture, tmp_path):
    latin = os.fsdecode(b"caf\xe9")
    capture, run = capture.rename(tmp_path / latin), tmp_path / f"{latin} run"
    (capture / "images/view_000.png").rename(capture / f"images/{latin}.png")
    poses = capture / "transforms.json"
    poses.write_text(poses.read_text().replace("view_000", json.dumps(latin)[1:-1]))
    for command in (
        ("train-scene", capture, "-o", run, "--eval", *BRIEF),
        ("train-scene", "-o", run, "--resume", "--steps", 5),
        ("render-scene", run, "-o", run / latin),
        ("render-scene", run, "-o", run / f"{latin}.mp4", "--frames", 2, "--size", "16x16"),
        ("convert-scene", run, run / f"{latin} 1.spz"),
        ("encode-video", run, "-o", run / f"{latin}.tsvideo"),
        ("decode-video", run / f"{latin}.tsvideo", "-o", run / latin),
        ("view-scene", run / f"{latin}.tsvideo", "--publish", run / latin),
    ):
        result = tilesplat(*command)
        assert result.code == 0, result.err
    for made in "held-out", latin:
        assert (run / made / f"{latin}.png").is_file()


def test_a_video_that_has_dropped_frames_is_refused(tmp_path):
    rig.write_video(path := tmp_path / "cam00.mp4", 0, [0, 1, 0, 1, 0, 1])
    assert len(open_source(path, None).numbers) == 6
    data = bytearray(path.read_bytes())
    start = data.index(b"mdat") + 4
    for _ in range(4):  # past a note and three frames, each led by its length
        start += 4 + int.from_bytes(data[start : start + 4])
    data[start : start + 4] = b"\xff" * 4
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"cam00.mp4: is damaged: 5 of its 6 frames"):
        open_source(path, None)


def test_init_decodes_its_scene_once(train, monkeypatch, tmp_path):
    def zeros(count, degree, usual=ply.GaussianArrays.zeros):
        """Room for what is about to be decoded."""
        decoded.append(count)
        return usual(count, degree)

    decoded = []
    write_scene(tmp_path / "first.ply", cloud(70, 1))
    monkeypatch.setattr(ply.GaussianArrays, "zeros", zeros)
    assert (train("--init", tmp_path / "first.ply").code, sum(decoded)) == (0, 70)


def test_check_heeds_paging_and_the_first_scene(tilesplat, tiny_folder, tmp_path):
    def check(*flags):
        return tilesplat("train-scene", tiny_folder, "--check", "--backend", "cpu", *flags)

    def megabytes(*flags):
        size, unit = re.search(r"memory +about (\S+) (\w)B", check(*flags).out).groups()
        return float(size) * (1000 if unit == "G" else 1)

    million = "--max-gaussians", 10**6
    # Measured peaks of such runs.
    assert megabytes(*million) == pytest.approx(1377, rel=0.15)
    assert megabytes(*million, "--max-resident", 250_000) == pytest.approx(694, rel=0.15)
    both = "--max-gaussians", 600_000, "--max-resident", 100_000, "--workers", 2
    assert 993 < megabytes(*both) < 1.2 * 993
    assert "7,813 or more" in check(*million, "--max-resident", 256).err
    write_scene(tmp_path / "first.ply", cloud(30_000, 0))
    assert "about 30,000" in check("--init", tmp_path / "first.ply").out
    assert check("--init", tmp_path / "absent.ply").code == check("-o", tiny_folder).code == 2


def test_running_out_of_memory_advises_only_the_command_s_own_flags(
    tilesplat, train, monkeypatch, tmp_path
):
    for module, name in (convert, "read_scene"), (scene_run, "capture_of"):
        monkeypatch.setattr(module, name, lambda *_: bytes(1 << 60))
    write_scene(tmp_path / "a.ply", cloud(5, 0))
    result = tilesplat("convert-scene", tmp_path / "a.ply", tmp_path / "b.ply")
    assert result.code == 1 and "out of memory" in result.err and "--" not in result.err
    assert "--max-gaussians" in train().err


def test_more_gaussians_than_memory_holds_are_refused_at_once(train, tmp_path):
    result = train("--max-gaussians", 2 * 10**9)
    assert (result.code, (tmp_path / "run").exists()) == (2, False)
    assert "GB of memory" in result.err


@posix_only
def test_a_signal_that_falls_in_a_destructor_still_stops_the_command(
    tilesplat, monkeypatch, tmp_path
):
    def read(_):
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
        for _ in range(3000):
            time.sleep(0.01)

    write_scene(tmp_path / "a.ply", cloud(5, 0))
    monkeypatch.setattr(convert, "read_scene", read)
    result = tilesplat("convert-scene", tmp_path / "a.ply", tmp_path / "b.ply")
    assert (result.code, result.err) == (1, "Stopped.\n")


@posix_only
def test_a_frozen_worker_is_given_up_and_ended(monkeypatch, forking):
    def impatient(*arguments, usual=process_group.ProcessGroup):
        monkeypatch.setattr(
            process_group, "WORK_TIMEOUT", timedelta(seconds=0.3)
        )  # once it has joined
        return usual(*arguments)

    monkeypatch.setattr(process_group, "ProcessGroup", impatient)
    plan = process_group.Plan(
        2, "cpu", page_folder="caf\udce9"
    )  # a name that is not Unicode gets through
    named = pytest.raises(WorkerError, match="worker 1 gave no answer")
    with named, process_group.start_group(plan) as group:
        (worker,) = group._processes._processes
        worker.send_signal(signal.SIGSTOP)
        group.broadcast(messages.Begin(0, frozenset()))
    assert worker.returncode == -signal.SIGKILL

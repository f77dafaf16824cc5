"""`train-video` as a command. tests/splat/dynamic checks the quality of its frames."""

import json
import shlex
import shutil
import signal

import pytest

from tilesplat.codec import VideoRun, read_scene
from tilesplat.codec.cameras_json import read_cameras
from tilesplat.scripts.bench.video_training import run_tables
from tilesplat.splat.dynamic import hyperparameters
from tilesplat.splat.dynamic import trainer as video_training
from tilesplat.splat.dynamic.trainer import VideoTrainer
from tilesplat.splat.rendering.evaluation import score
from tilesplat.splat.rendering.renderer import Renderer

from support import rig
from support.captures import save_image

FLAGS = "--steps=30", "--frame-steps=4", "--max-gaussians=700", "--backend=cpu", "--eval"


@pytest.fixture(scope="module", autouse=True)
def brisk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hyperparameters, "UPDATES", 2)
        patch.setattr(hyperparameters, "SPAWN_RAYS", 40)
        yield


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return rig.write_panoptic(tmp_path_factory.mktemp("clip"), 3)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, clip):
    output = tmp_path_factory.mktemp("finished")
    options = {"steps": 30, "frame_steps": 4, "max_gaussians": 700, "backend": "cpu"}
    VideoRun(clip, output=output, hold_out=True, **options).finish()
    return output


def frames_of(output):
    return {path.name: path.read_bytes() for path in (output / "frames").iterdir()}


def test_it_writes_a_scene_for_each_frame_and_scores_those_files(finished):
    metrics = json.loads((finished / "metrics.json").read_text())
    assert (metrics["frames"], metrics["steps"], metrics["backend"]) == (3, 38, "cpu")
    for frame, figures in enumerate(metrics["per_frame"]):
        scene = read_scene(finished / f"frames/frame_{frame:05}.ply")
        assert len(scene) == metrics["gaussians"] <= 700 and scene.up[2] > 0.99
        found = score(Renderer(scene), rig.view(rig.HELD_OUT, frame))
        assert figures["psnr"] == pytest.approx(found.psnr, abs=0.01)
    assert metrics["psnr"] == pytest.approx(sum(f["psnr"] for f in metrics["per_frame"]) / 3)
    assert [c.name for c in read_cameras(finished / "cameras.json") if c.held_out] == ["4"]
    pictures = sorted(path.name for path in (finished / "held-out/4").iterdir())
    assert pictures == ["frame_00000.png", "frame_00002.png"]


def test_a_held_out_camera_informs_nothing(tilesplat, clip, finished, tmp_path):
    other = shutil.copytree(clip, tmp_path / "other")
    for path in (other / "ims/4").iterdir():
        save_image(path, 255 - rig.photo(0, 0))
    meta = json.loads((other / "test_meta.json").read_text())
    meta["w2c"] = [[rig.camera(0.5).world_to_camera.tolist()]] * 3
    (other / "test_meta.json").write_text(json.dumps(meta))
    assert tilesplat("train-video", other, "-o", tmp_path / "out", *FLAGS).code == 0
    assert frames_of(tmp_path / "out") == frames_of(finished)


def test_a_run_that_is_stopped_in_every_way_ends_with_the_same_bytes(
    tilesplat, monkeypatch, clip, finished, tmp_path
):
    steps, write_state = VideoTrainer.steps, video_training.write_state

    def interrupting(self):
        for progress in steps(self):
            if progress.step == 11:
                signal.raise_signal(signal.SIGINT)
            yield progress

    def terminating_then_dying(path, state):
        if state.frame_state.frame == 2:
            raise SystemExit(137)  # as a kill would, with the frame written and its state not
        write_state(path, state)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(VideoTrainer, "steps", interrupting)
    monkeypatch.setattr(video_training, "write_state", terminating_then_dying)
    result = tilesplat("train-video", clip, "-o", tmp_path, *FLAGS)
    for done in 0, 1, 2:
        assert result.code == 1 and f"Stopped after {done} of 3" in result.err
        assert f"train-video -o {tmp_path} --resume" in result.err
        result = tilesplat("train-video", "-o", tmp_path, "--resume")
    assert result.code == 137
    monkeypatch.setattr(video_training, "write_state", write_state)
    assert tilesplat("train-video", "-o", tmp_path, "--resume").code == 0
    assert frames_of(tmp_path) == frames_of(finished)
    assert len(list((tmp_path / "held-out/4").iterdir())) == 2


def test_an_unfinished_run_s_next_command_keeps_its_flags_and_trains_for_longer(
    tilesplat, clip, tmp_path
):
    kept = "--max-gaussians 50 --downscale 2.0 --eval --up 0,0,-1 --backend cpu --frames 1"
    result = tilesplat("train-video", clip, "-o", tmp_path, "--steps", 2, *kept.split())
    words = shlex.split(result.out.splitlines()[-1].removeprefix("Next: "))
    start = ["train-video", str(clip), "-o", str(tmp_path), "--overwrite", "--steps", "1000"]
    assert words == start + kept.split()


def test_results_are_replaced_only_when_asked(tilesplat, clip, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    for flags, code, message in (
        ([clip], 2, "continue it with --resume"),
        ([tmp_path / "nowhere", "--overwrite"], 2, "nowhere: does not exist"),
        (["--resume", "--sh-degree=3"], 2, "started with --sh-degree 0"),
        (["--resume", "--steps=99"], 2, "the first frame is finished"),
        (["--resume", "--frames=1"], 0, "The run is finished, at 3 frames"),
    ):
        result = tilesplat("train-video", "-o", out, *flags)
        assert result.code == code and message in result.err
        assert frames_of(out) == frames_of(finished)
    (out / "frames/notes.txt").write_text("mine")
    assert tilesplat("train-video", clip, "-o", out, *FLAGS, "--frames=1", "--overwrite").code == 0
    assert sorted(frames_of(out)) == ["frame_00000.ply", "notes.txt"]
    (out / "frames/notes.txt").unlink()
    assert tilesplat("train-video", "-o", out, "--resume", "--frames=3").code == 0
    assert frames_of(out) == frames_of(finished)


def test_a_page_of_the_user_s_is_not_taken_for_an_old_report(tilesplat, clip, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert tilesplat("train-video", clip, "-o", tmp_path, *FLAGS).code == 2
    assert (tmp_path / "report.html").read_text() == "mine"


def test_lost_frames_are_named_and_other_footage_is_not_resumed(tilesplat, clip, tmp_path):
    other, out = shutil.copytree(clip, tmp_path / "other"), tmp_path / "out"
    (other / "ims/3/000001.png").write_bytes(b"")
    for index in 0, 1, 2, 3:
        (other / f"ims/{index}/000002.png").unlink()
    result = tilesplat("train-video", other, "-o", out, *FLAGS)
    assert "Frame 1 goes without camera 3" in result.err and "3/000001.png" in result.err
    assert result.code == 2 and "frame 2 is lost in 4 cameras" in result.err
    assert json.loads((out / "metrics.json").read_text())["per_frame"][-1]["lost"] == ["3"]
    (other / "ims/8/000000.png").unlink()
    result = tilesplat("train-video", "-o", out, "--resume")
    assert result.code == 2 and "not those that the run began with" in result.err
    assert tilesplat("train-video", clip, "-o", out, "--resume").code == 0


@pytest.mark.parametrize(
    "flag",
    ["--frames=0", "--frame-steps=-1", "--backend=gsplat", "--downscale=0.5", "--sh-degree=4"],
)
def test_a_bad_flag_is_named_and_leaves_nothing(tilesplat, clip, tmp_path, flag):
    result = tilesplat("train-video", clip, "-o", tmp_path / "out", flag)
    assert result.code == 2 and f"error: {flag.partition('=')[0]}: " in result.err
    assert not (tmp_path / "out").exists()


def test_the_benchmark_scores_what_moves_apart(clip, finished):
    (_, (whole,)), (_, rows) = run_tables(clip, finished)
    assert whole["frames"] == 3 and [row["frame"] for row in rows] == [0, 1, 2]
    assert sum(row["PSNR (dB)"] for row in rows) / 3 == pytest.approx(whole["PSNR (dB)"], abs=0.01)
    assert rows[2]["of what moves (dB)"] < rows[2]["PSNR (dB)"] and rows[2]["its sharpness"] < 1


def test_the_config_reaches_the_first_frame(tilesplat, tmp_path):
    clip, config = rig.write_panoptic(tmp_path / "clip", 1), tmp_path / "own.toml"
    config.write_text("opacities_lr = 0\ninit_opacity = 0.25")
    flags = "--steps=4", "--max-gaussians=300", "--backend=cpu", "--config", config
    assert tilesplat("train-video", clip, "-o", tmp_path / "out", *flags).code == 0
    opacities = read_scene(tmp_path / "out/frames/frame_00000.ply").opacities
    assert opacities.quantile(0.8) == pytest.approx(0.25) == opacities.median()

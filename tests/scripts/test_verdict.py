"""How a run ends, what its report gives away, and what --overwrite removes."""

import json
import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tilesplat.codec import read_scene, write_scene

from support.browser import chromium


def edit(folder, change):
    document = json.loads((folder / "transforms.json").read_text())
    change(document)
    (folder / "transforms.json").write_text(json.dumps(document))


def next_command(result):
    last = result.out.splitlines()[-1]
    assert last.startswith("Next: ")
    return shlex.split(last.removeprefix("Next: "))


def verdict(run):
    return json.loads((run / "metrics.json").read_text())["verdict"]


@pytest.fixture
def capture(tiny_folder, tmp_path):
    return shutil.copytree(tiny_folder, tmp_path / "Ada's clients (2026)" / "statue")


def test_a_short_run_says_so_and_its_next_command_finishes_it(tilesplat, capture, tmp_path):
    run = tmp_path / "my run"
    first = tilesplat("train-scene", capture, "-o", run, "--steps", 5)
    assert (first.code, verdict(run)) == (0, "unfinished") and "Verdict: Unfinished." in first.out
    second = tilesplat(*next_command(first))
    assert (second.code, verdict(run)) == (0, "good") and "Verdict: Good." in second.out
    assert "PSNR says" in second.out and next_command(second) == ["view-scene", str(run)]
    with chromium() as browser:
        page = browser.new_page()
        page.goto((run / "report.html").as_uri())
        top = page.inner_text("h1 + section")
    assert re.fullmatch(r"(?s)Good\. .*only 12 photos.*Next, .*: view-scene \.", top.strip())


def test_a_run_that_learns_nothing_fails_and_keeps_its_results(tilesplat, capture, tmp_path):
    """Its photos share no detail, so nothing could tell before training."""
    random = np.random.default_rng(0)
    for path in (capture / "images").iterdir():
        Image.fromarray(random.integers(0, 256, (48, 64, 3), np.uint8)).save(path)
    run = tmp_path / "run"
    result = tilesplat("train-scene", capture, "-o", run, "--steps", 300, "--max-gaussians", 500)
    assert (result.code, verdict(run)) == (1, "failed") and "Verdict: Failed." in result.out
    assert next_command(result)[:2] == ["train-scene", str(capture / "images")]
    assert len(read_scene(run / "scene.ply"))


def test_a_scene_that_only_memorises_its_photos_fails(tilesplat, capture, tmp_path):
    """Each photo is a smooth picture of its own, which enough Gaussians fit well."""
    random = np.random.default_rng(0)
    for path in (capture / "images").iterdir():
        blots = Image.fromarray(random.integers(0, 256, (9, 12, 3), np.uint8))
        blots.resize((64, 48), Image.Resampling.BICUBIC).save(path)
    result = tilesplat("train-scene", capture, "-o", tmp_path / "run", "--steps", 800)
    assert result.code == 1 and "no real shape" in result.out
    assert next_command(result)[-2:] == ["--steps", "800"]


def test_check_and_the_run_refuse_a_first_scene_from_elsewhere(
    tilesplat, tiny_folder, finished_run, tmp_path
):
    scene, moved = read_scene(finished_run / "scene.ply"), tmp_path / "moved.ply"
    write_scene(moved, replace(scene, means=scene.means + 1, home=None))
    for flags in ["--check"], ["-o", tmp_path / "run", "--steps", 2]:
        result = tilesplat("train-scene", tiny_folder, "--init", moved, *flags)
        assert result.code == 2 and f"{moved}: it is not in this capture's" in result.err
    assert not (tmp_path / "run").exists()


def test_the_report_holds_no_absolute_path_and_no_survey_coordinates(
    tilesplat, capture, finished_run, tmp_path
):
    def elsewhere(document):
        del document["ply_file_path"]
        for frame in document["frames"]:
            frame["file_path"] = str(capture / "shots" / frame["file_path"].split("/")[-1])
            frame["transform_matrix"][0][3] += 512_345
        document["frames"][2]["file_path"] = "C:\\Users\\Ada Byron\\lost.png"
        document["frames"][3]["file_path"] = "/home/Ada Byron/gone.png"

    (capture / "images").rename(capture / "shots")
    next(capture.glob("*.ply")).unlink()
    edit(capture, elsewhere)
    scene = replace(read_scene(finished_run / "scene.ply"), origin=(512_345.0, 0.0, 0.0))
    write_scene(first := capture.parent / "first.ply", scene)
    flags = "-o", capture / "run", "--steps", 5, "--eval", "--init", first
    result = tilesplat("train-scene", capture.parent, *flags)
    assert result.code == 0 and "5123" in result.err
    page = re.sub(r'"data:[^"]*"', "", (capture / "run/report.html").read_text())
    assert all(name in page for name in ("lost.png", "gone.png", "first.ply", "view_000.png"))
    assert not re.search(f"{tmp_path.name}|{tmp_path.parent.name}|Byron|Users|5123", page)


def test_overwrite_removes_only_the_pictures_that_a_run_wrote(tilesplat, tiny_folder, tmp_path):
    pictures = tmp_path / "held-out"
    (pictures / "album").mkdir(parents=True)
    for name in "view_000.png", "album/cat.png":
        Image.new("RGB", (3, 3), "red").save(pictures / name)
    (pictures / "empty.png").touch()

    def contents():
        return {path: path.read_bytes() for path in pictures.rglob("*.png")}

    mine, train = contents(), ("train-scene", tiny_folder, "-o", tmp_path, "--steps", 2)
    assert tilesplat(*train, "--overwrite", "--eval").code == 0
    assert mine.items() < contents().items() and len(contents()) == 5
    favourite = shutil.copy(pictures / "view_008.png", pictures / "favourite.png")
    mine[favourite] = favourite.read_bytes()
    (tmp_path / "metrics.json").unlink()
    assert tilesplat(*train, "--overwrite").code == 0
    assert contents() == mine


def test_overwrite_knows_the_unmarked_pictures_of_version_1(tilesplat, tiny_folder, tmp_path):
    (pictures := tmp_path / "held-out").mkdir()
    for name in "a.png", "b.jpg.png", "mine.png":
        Image.new("RGB", (3, 3)).save(pictures / name)
    scored = [{"name": name, "psnr": 20, "ssim": 0.5} for name in ("a.png", "b.jpg")]
    (tmp_path / "metrics.json").write_text(json.dumps({"train_seconds": 1, "held_out": scored}))
    flags = "-o", tmp_path, "--steps", 2, "--overwrite"
    assert tilesplat("train-scene", tiny_folder, *flags).code == 0
    assert [path.name for path in pictures.iterdir()] == ["mine.png"]


def test_train_video_keeps_frames_that_it_did_not_write(tilesplat, tmp_path):
    (tmp_path / "run/frames").mkdir(parents=True)
    (frame := tmp_path / "run/frames/frame_00007.ply").write_text("mine")
    result = tilesplat("train-video", tmp_path / "footage", "-o", tmp_path / "run", "--overwrite")
    assert result.code == 2 and "no run of train-video wrote it" in result.err
    assert frame.read_text() == "mine"

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tilesplat.codec import read_scene, write_cameras, write_scene
from tilesplat.splat import View

from support.scene_files import cameras_around, cloud, decibels, landscape


@pytest.fixture
def run(tmp_path):
    """A run's folder. Its last camera is held out."""
    scene, folder = landscape(2000), tmp_path / "run"
    folder.mkdir()
    write_scene(folder / "scene.ply", scene)
    views = [
        View(f"{i}.png", folder / f"{i}.png", camera, np.empty(0), held_out=i == 2)
        for i, camera in enumerate(cameras_around(scene))
    ]
    write_cameras(folder / "cameras.json", views)
    return folder


@pytest.mark.parametrize("suffix", ["tsplat", "compressed.ply", "spz", "sog", "splat"])
def test_it_reports_the_true_sizes_and_error(tilesplat, run, tmp_path, suffix):
    target = tmp_path / f"out.{suffix}"
    result = tilesplat("convert-scene", run, target)
    assert result.code == 0
    assert all(
        f"{file.stat().st_size:,} bytes" in result.out for file in (target, run / "scene.ply")
    )
    source = read_scene(run)
    error = decibels(read_scene(target), source, cameras_around(source)[2:])
    assert reported(result) == pytest.approx(error, abs=0.2)


def reported(result):
    return float(re.search(r"([\d.]+) dB", result.out)[1])


def test_it_names_the_cameras_that_judge(tilesplat, run, tmp_path):
    result = tilesplat("convert-scene", run, tmp_path / "out.spz")
    assert f"held-out cameras in {run / 'cameras.json'}" in result.out


@pytest.mark.parametrize("given", [False, True])
def test_cameras_that_barely_see_the_scene_do_not_flatter_it(tilesplat, run, tmp_path, given):
    scene = cloud(500, 1)
    scene = replace(scene, means=scene.means / 20, log_scales=scene.log_scales - 3)
    for folder in run, tmp_path:
        write_scene(folder / "small.ply", scene)
    alone = tilesplat("convert-scene", tmp_path / "small.ply", tmp_path / "a.splat")
    flags = ["--cameras", run] * given
    beside = tilesplat("convert-scene", run / "small.ply", tmp_path / "b.splat", *flags)
    assert "views around it" in beside.out
    assert reported(beside) == pytest.approx(reported(alone), abs=1)


def test_a_lossless_conversion_says_so(tilesplat, run, tmp_path):
    assert "none that shows" in tilesplat("convert-scene", run, tmp_path / "out.ply").out


def test_the_cameras_beside_the_scene_count_unless_held_out(tilesplat, run, tmp_path):
    def converted(moved=None):
        cameras = json.loads((run / "cameras.json").read_text())
        if moved is not None:
            cameras[moved]["position"][0] += 0.5
        (tmp_path / "cameras.json").write_text(json.dumps(cameras))
        flags = [] if moved is None else ["--cameras", tmp_path / "cameras.json"]
        tilesplat("convert-scene", run, tmp_path / f"{moved}.tsplat", *flags)
        return read_scene(tmp_path / f"{moved}.tsplat").means

    assert converted().equal(converted(moved=2))
    assert not converted(moved=0).equal(read_scene(tmp_path / "None.tsplat").means)


def test_flags_reach_the_file(tilesplat, run, tmp_path):
    target = tmp_path / "out.tsplat"
    flags = "--texture", "BC7", "--bytes-per-splat", 14, "--sh-degree", 1, "--up", "z"
    assert tilesplat("convert-scene", run, target, *flags).code == 0
    scene = read_scene(target)
    assert (scene.sh_degree, scene.up) == (1, (0, 0, 1))
    assert 0.97 * 14 <= target.stat().st_size / len(scene) <= 14


def test_a_tsplat_renders_as_the_ply_that_it_unpacks_to(tilesplat, run, tmp_path):
    tilesplat("convert-scene", run, tmp_path / "a.tsplat")
    tilesplat("convert-scene", tmp_path / "a.tsplat", tmp_path / "a.ply")
    pictures = []
    for name in "tsplat", "ply":
        tilesplat("render-scene", tmp_path / f"a.{name}", "-o", tmp_path / name, "--cameras", run)
        pictures.append(np.asarray(Image.open(tmp_path / name / "1.png"), int))
    assert pictures[0].std() > 10
    assert np.abs(pictures[0] - pictures[1]).max() <= 1


def test_nothing_is_replaced_unasked_or_by_a_failure(tilesplat, run, tmp_path):
    target = tmp_path / "out.tsplat"
    target.write_text("mine")
    for flags in [], ["--overwrite", "--bytes-per-splat", 1]:
        assert tilesplat("convert-scene", run, target, *flags).code == 2
        assert target.read_text() == "mine"
    assert tilesplat("convert-scene", run, target, "--overwrite").code == 0
    assert len(read_scene(target)) == 2000


@pytest.mark.parametrize(
    ("source", "target", "flags", "words"),
    [
        ("missing.ply", "out.spz", [], "missing.ply"),
        ("run/cameras.json", "out.spz", [], "cameras.json"),
        ("run", "out.obj", [], ".obj is not supported"),
        ("run", "nowhere/out.spz", [], "Create the folder"),
        ("run", "out.spz", ["--texture", "bc1"], "--texture: it is for .tsplat"),
        ("run", "out.ply", ["--spz-axes", "RUB"], "--spz-axes: it is for .spz"),
        ("run", "out.tsplat", ["--texture", "bc9"], "bc1 or bc7"),
        ("run", "out.tsplat", ["--bytes-per-splat", "nan"], "not a size"),
        ("run", "out.tsplat", ["--bytes-per-splat", "2"], "smallest possible"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_nothing(tilesplat, run, source, target, flags, words):
    folder = run.parent
    result = tilesplat("convert-scene", folder / source, folder / target, *flags)
    assert (result.code, result.out) == (2, "")
    assert words in result.err
    assert list(folder.iterdir()) == [run]


def test_spz_axes_are_the_outputs_when_the_input_states_its_own(tilesplat, finished_run, tmp_path):
    first, second = tmp_path / "a.spz", tmp_path / "b.spz"
    write_scene(first, read_scene(finished_run / "scene.ply"))
    assert tilesplat("convert-scene", first, second, "--spz-axes", "RDF").code == 0
    meant = read_scene(first).means.mean(0).tolist()
    for axes in None, "RDF":
        found = read_scene(second, spz_axes=axes).means.mean(0).tolist()
        assert found == pytest.approx(meant, abs=1e-3)

"""What `view-scene` opens and refuses. tests/viewer has the studio itself."""

import shutil

import pytest

from tilesplat.codec.opening import open_to_draw
from tilesplat.scripts.bench import viewer as viewer_bench


@pytest.fixture
def no_server(monkeypatch):
    monkeypatch.setattr(
        "tilesplat.viewer.serving.AccessPolicy", lambda _: pytest.fail("a server was started")
    )


@pytest.mark.usefixtures("no_server")
@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("view-scene absent.ply", "absent.ply"),
        ("view-scene cut.ply", "cut.ply"),
        ("view-scene unfinished", "checkpoint.safetensors: is empty"),
        ("view-scene .", "scene.ply"),
        ("view-scene run --cameras absent", "absent"),
        ("view-scene run --backend abacus", "abacus"),
        ("view-scene run --up sideways", "sideways"),
        ("view-scene run --mesh absent.glb", "absent.glb"),
        ("view-scene run --mesh run/scene.ply", "has no faces"),
        ("view-scene run --mesh absent.glb --player", "--mesh"),
        ("view-scene run --port -1", "--port"),
        ("train-scene absent -o out --viewer", "absent"),
        ("train-scene --demo -o out --port 0", "--viewer"),
    ],
)
def test_bad_input_gets_its_message_before_any_server_starts(
    tilesplat, finished_run, tmp_path, monkeypatch, arguments, named
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished_run, "run")
    (tmp_path / "cut.ply").write_bytes((finished_run / "scene.ply").read_bytes()[:9000])
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "unfinished/checkpoint.safetensors").touch()
    result = tilesplat(*arguments.split())
    assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 2)
    assert named in result.err


def test_the_original_trainer_s_folder_opens_at_its_last_iteration(finished_run, tmp_path):
    shutil.copy(finished_run / "cameras.json", tmp_path)
    for iteration in 7000, 30000:
        (folder := tmp_path / f"point_cloud/iteration_{iteration}").mkdir(parents=True)
        shutil.copy(finished_run / "scene.ply", folder / "point_cloud.ply")
    opened = open_to_draw(tmp_path, None, None, "cpu")
    assert (opened.file.parent.name, len(opened.cameras)) == ("iteration_30000", 12)


@pytest.mark.usefixtures("forking")
def test_the_benchmark_drags_a_page_and_watches_a_run(
    finished_run, tiny_folder, tmp_path, monkeypatch
):
    brief = dict(SIZES=[(64, 48)], DRAGS=1, DRAG_SECONDS=0.2, ROUNDS=1)
    for name, value in {**brief, "WATCHERS": ("no viewer", "moving")}.items():
        monkeypatch.setattr(viewer_bench, name, value)
    monkeypatch.setattr(viewer_bench, "train", lambda *_: {"steps": 1000})
    [viewing] = viewer_bench.viewing_rows(finished_run)
    assert viewing["until sharp (s)"] > 0
    alone, watched = viewer_bench.watching_rows(tiny_folder, tmp_path, 1, 1)
    assert alone["frames a second"] == 0 < watched["frames a second"]

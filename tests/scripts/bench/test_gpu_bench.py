from types import SimpleNamespace

import pytest
import torch
from gpu.emulated import SMALL_PLAN

from tilesplat.codec import read_scene
from tilesplat.raster import rasterization
from tilesplat.raster.records import Footprints
from tilesplat.scripts.bench.counted_work import Work, counted_work, plain_work
from tilesplat.scripts.bench.gpu import timing
from tilesplat.scripts.bench.gpu.higs import Higs
from tilesplat.scripts.bench.gpu.subjects import Subject
from tilesplat.scripts.bench.gpu.tables import GpuBench
from tilesplat.splat import Camera
from tilesplat.splat.errors import InputError

from support.cards import CARDS, make_card
from support.scenes import view_of
from support.training import train


@pytest.mark.parametrize("name", CARDS)
def test_the_gpu_benchmark_fills_every_table(name, tiny, forking, monkeypatch):
    monkeypatch.setattr(timing, "WARM_UP_PASSES", 0)
    card = make_card(name, checked=False)
    gsplat = SimpleNamespace(rasterization=rasterization)
    cameras = [view.camera.resized(40, 24) for view in tiny.views]
    trained = Subject.trained(train(tiny, steps=1).scene(), cameras, SMALL_PLAN)
    tables = dict(GpuBench(card, SMALL_PLAN, trained, gsplat).tables())
    for title, rows in tables.items():
        times = [value for row in rows for key, value in row.items() if key.endswith("(ms)")]
        assert all(time > 0 for time in times), title
    assert [row["size"] for row in tables["GPU drawing"]] == ["48x32", "40x24", "48x32"]
    assert all(row["speed-up"] > 0 for row in tables["GPU drawing"] + tables["GPU training step"])
    assert all(row["agreement (dB)"] > 60 for row in tables["GPU drawing from blocks"])
    assert tables["Counted work"][3]["pairs"] > 0
    assert tables["GPU training step, in shards"][-1]["ranks"] == "2, over gloo"
    if name == "gpu":
        kernels = {row["kernel"]: row for row in tables["GPU time by kernel (ms)"]}
        assert kernels["adam_update"]["step, generated"] > 0
        assert kernels["adam_update"]["drawing, generated"] is None


def test_the_plain_pipeline_is_counted_as_by_hand():
    # A dot of 3x3 pixels inside one tile, on rows 4 to 6, and one whose box spans two tiles.
    centres, conics = torch.tensor([[[5.5, 5.5], [16, 8.5]]]), torch.tensor([[[4.0, 0, 4]] * 2])
    ones, radii = torch.ones(1, 2), torch.full((1, 2, 2), 2)
    work = plain_work(Footprints(centres, conics, ones, ones, radii), 32, 16)
    assert work == Work(keys=3, pairs=3 * 256, atomic_adds=9 * (2 + 2 * 2))


@pytest.mark.parametrize("name", CARDS)
def test_counted_work_on_a_real_scene_at_1080p_is_a_fraction_of_the_plain_pipelines(data, name):
    scene = read_scene(data / "scenes/playbot_small.ply")
    pose = view_of(scene.means, 1920, 1080, distance=3).viewmats[0].double().numpy()
    camera = Camera(pose, 1500, 1500, 960, 540, 1920, 1080)
    ours, plain = counted_work(make_card(name, checked=False), scene, camera)
    assert 0 < ours.keys <= plain.keys / 3
    assert 0 < ours.pairs <= plain.pairs / 2
    assert 0 < ours.atomic_adds <= plain.atomic_adds / 4


def test_a_peer_s_process_that_fails_is_reported_by_its_last_words(tmp_path):
    with pytest.raises(InputError, match="has no gsplat/experimental"):
        Higs(tmp_path)
    (package := tmp_path / "gsplat/experimental").mkdir(parents=True)
    (package.parent / "__init__.py").write_text("raise ImportError('it is not built')")
    subject = Subject.generated(20, SMALL_PLAN)
    with pytest.raises(InputError, match="ImportError: it is not built"):
        Higs(tmp_path).columns([subject], lambda _: torch.zeros(1, 32, 48, 3), 1)

from types import SimpleNamespace

import pytest
import torch

from tilesplat.codec import read_scene
from tilesplat.raster import rasterization
from tilesplat.raster.records import Footprints
from tilesplat.scripts.bench.counted_work import Work, counted_work, plain_work
from tilesplat.scripts.bench.gpu import TECHNIQUES, GpuBench, Plan
from tilesplat.splat import Camera

from support.cards import CARDS, make_card
from support.scenes import view_of
from support.training import train


def test_the_gpu_benchmark_fills_every_table(card, tiny):
    peer = SimpleNamespace(rasterization=rasterization)
    plan = Plan(counts=(300,), sizes=((48, 32),), cameras=1, rounds=1)
    bench = GpuBench(card, peer, plan)
    tables = dict(bench.tables()) | dict(bench.trained_tables(train(tiny, steps=1).scene(), tiny))
    assert tables["Counted work, the trained scene"][0]["pairs"] > 0
    assert tables["GPU drawing"][0]["speed-up"] > 0
    assert tables["GPU training step"][0]["speed-up"] > 0
    kernels = {row["kernel"] for row in tables["GPU step by kernel, 300 Gaussians"]}
    assert {"bin", "blend_heads", "compare", "blend_backward", "update_table"} <= kernels
    assert len(tables["GPU techniques, 300 Gaussians"]) == len(TECHNIQUES)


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

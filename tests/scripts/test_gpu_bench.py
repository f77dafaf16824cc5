from types import SimpleNamespace

import torch

from tilesplat.raster import rasterization
from tilesplat.raster.records import Footprints
from tilesplat.scripts.bench.counted_work import Work, plain_work
from tilesplat.scripts.bench.gpu import TECHNIQUES, GpuBench, Plan


def test_the_gpu_benchmark_fills_every_table(card):
    peer = SimpleNamespace(rasterization=rasterization)
    plan = Plan(counts=(300,), sizes=((48, 32),), cameras=1, rounds=1)
    tables = dict(GpuBench(card, peer, plan).tables())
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

# pyright: reportMissingImports=false
"""`python higs_child.py FOLDER`: times the HiGS renderer of gsplat's main branch, for higs.py.

It imports nothing of tilesplat, which the Python that has that gsplat may lack.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor

TILE_SIZES = 8, 16
SH_COMPRESSIONS = "none", "32b", "16b"  # its names. The last two are lossy, and for degree 3.


def load(path: Path) -> dict[str, Tensor]:
    with np.load(path) as arrays:
        return {name: torch.from_numpy(array) for name, array in arrays.items()}


def packed_scene(tensors: dict[str, Tensor], degree: int, compression: str) -> Any:
    from gsplat.experimental import GaussianInferenceScene

    given = [tensor.cuda() for tensor in tensors.values()]
    return GaussianInferenceScene.from_gaussian_tensors(*given, degree, compression, id="scene")


def measure(scene: Any, tile: int, views: dict[str, Tensor], passes: list[int]) -> dict[str, float]:
    """The memory is that of the packed scene and of drawing, without the peak of packing."""
    from gsplat.experimental import GaussianInferenceRenderer

    height, width, _ = views["picture"].shape
    cameras = list(zip(views["viewmats"].cuda(), views["intrinsics"].cuda(), strict=True))
    laps, frame = [], None
    with GaussianInferenceRenderer(scene, tile_size=tile) as renderer:
        torch.cuda.reset_peak_memory_stats()
        for _ in range(sum(passes)):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            for viewmat, lens in cameras:
                frame = renderer.render(viewmat=viewmat, K=lens, width=width, height=height).frame
            end.record()
            end.synchronize()
            laps.append(start.elapsed_time(end) / len(cameras))
        megabytes = round(torch.cuda.max_memory_allocated() / 1e6)
    assert frame is not None
    error = frame[0, ..., :3].float().clamp(0, 1) - views["picture"].cuda().clamp(0, 1)
    decibels = -10 * error.square().mean().log10().item()
    return {"ms": median(laps[passes[0] :]), "MB": megabytes, "dB": decibels}


def results(folder: Path) -> Iterator[dict[str, Any]]:
    request = json.loads((folder / "request.json").read_text())
    for name, degree, view_names in request["scenes"]:
        tensors, views = load(folder / name), {view: load(folder / view) for view in view_names}
        for compression in SH_COMPRESSIONS if degree == 3 else SH_COMPRESSIONS[:1]:
            scene = packed_scene(tensors, degree, compression)
            for view in view_names:
                for tile in TILE_SIZES:
                    figures = measure(scene, tile, views[view], request["passes"])
                    yield {"views": view, "tile": tile, "SH": compression, **figures}
            del scene


if __name__ == "__main__":
    with torch.inference_mode():
        _folder = Path(sys.argv[1])
        (_folder / "results.json").write_text(json.dumps(list(results(_folder))))

"""The time and the memory that many large photos take to load, as on a machine with 8 GB."""

import json
import os
import time
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from ...splat.backends.targets import ShrunkViews, target_of
from ...splat.datasets import memory
from ...splat.datasets.load import load_capture
from ...splat.datasets.summary import CaptureSummary
from ...splat.io.atomic import scratch_folder
from ...splat.io.memory import peak_memory_mb, total_memory
from .results import Row, Tables

PHOTOS, WIDTH, HEIGHT = 200, 4000, 3000
MEMORY = 8 << 30


def loading_tables(photos: int) -> Tables:
    """Run it in a process of its own: the peak is the process's."""
    share = memory.MEMORY_SHARE * min(1, MEMORY / total_memory())
    with scratch_folder() as folder, mock.patch.object(memory, "MEMORY_SHARE", share):
        _write_capture(folder, photos)
        rows: list[Row] = []
        began = time.process_time()

        def done(stage: str) -> None:
            nonlocal began
            cost = 1000 * (time.process_time() - began) / photos
            rows.append({"stage": stage, "CPU ms a photo": cost, "peak MB": peak_memory_mb() or 0})
            began = time.process_time()

        summary = CaptureSummary(folder)
        done("read the headers")
        capture = load_capture(folder)
        done("load")
        cache = ShrunkViews()
        for view in capture.views:
            cache.get(target_of(view, 4))
        done("read each, at a quarter of its size")
    yield f"{photos} photos of 12 MP at full size, {summary.pixel_bytes / 1e9:.1f} GB", rows


def _write_capture(folder: Path, photos: int) -> None:
    """Writes one JPEG, about as hard to decode as a real one, under many names."""
    coarse = np.random.default_rng(0).integers(0, 256, (HEIGHT // 12, WIDTH // 12, 3), np.uint8)
    Image.fromarray(coarse).resize((WIDTH, HEIGHT)).save(folder / "0.jpg", quality=90)
    for index in range(1, photos):
        os.link(folder / "0.jpg", folder / f"{index}.jpg")
    pose = np.eye(4).tolist()
    frames = [{"file_path": f"{index}.jpg", "transform_matrix": pose} for index in range(photos)]
    (folder / "transforms.json").write_text(json.dumps({"fl_x": WIDTH, "frames": frames}))

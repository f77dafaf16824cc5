"""Size against quality for splat video, beside Draco."""

import importlib.util
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean

import numpy as np

from ...codec import VideoReader, VideoWriter, read_scene
from ...codec.formats import find_scene
from ...codec.interchange.arrays import GaussianArrays, logit
from ...codec.opening import cameras_for
from ...codec.run.plots import Point
from ...codec.video.frame_files import frame_files
from ...codec.video.quantisation import DEFAULT_QUALITY
from ...codec.video.writer import DEFAULT_KEY_INTERVAL
from ...splat import Gaussians, InputError
from ...splat.backends.registry import get_backend
from ...splat.io.atomic import scratch_folder
from ...splat.morton import morton_order
from ...splat.rendering.evaluation import comparison_views, decibels, psnr_between
from ...splat.rendering.framing import frame_scene
from ...splat.rendering.renderer import Renderer
from ..console.progress import say
from .generated_scene import PERIOD, swayed
from .measuring import timed
from .results import ERROR, Row, Tables, write_plot

QUALITIES = 20.0, 35.0, DEFAULT_QUALITY, 65.0
DRACO_HALVINGS = -3, -2, -1, 0, 1, 2
SIZE = "bytes a Gaussian a frame"
PREDICTED, ALONE, DRACO = "tsvideo", "tsvideo, coded alone", "Draco"
# Draco's attributes are rounded first, each to a step that suits it. A halving adds a position bit.
POSITION_BITS = 14
STEPS = {"quats": 0.02, "log_scales": 0.06, "opacities": 0.02, "sh": 0.05}
LEVEL = 7  # Draco's own default; higher levels code point clouds no smaller


def video_tables(frames: Path, plot: Path | None) -> Tables:
    yield "Splat video's size against quality", (rows := VideoBench(frames).rows())
    if plot:
        points = []
        for row in rows:
            own = [other for other in rows if other["codec"] == row["codec"]]
            times = (fmean(other[f"{way} (ms)"] for other in own) for way in ("encode", "decode"))
            label = "{}: {:.0f} / {:.0f} ms".format(row["codec"].replace("tsvideo, ", ""), *times)
            points.append((label, row[SIZE], row[ERROR]))
        title = f"{frames.resolve().name}, with times to encode / decode"
        write_plot(plot, title, (SIZE, f"PSNR {ERROR}"), points)


class VideoBench:
    """Measures a folder of frames, or one scene that is swayed. Pictures are compared on the first,
    the middle and the last frame, which are also those that the codecs without prediction get."""

    def __init__(self, path: Path) -> None:
        self._frame: Callable[[int], Gaussians]
        try:
            scene = read_scene(file := find_scene(path))
            self._count, self._frame = PERIOD, lambda number: swayed(scene, number)
        except InputError:
            if not path.is_dir():
                raise
            paths, file = frame_files(path).paths, path / "frames"
            self._count, self._frame = len(paths), cache(lambda number: read_scene(paths[number]))
        first = self._frame(0)
        named = cameras_for(first, file, None, moving=True).named
        cameras = [one.camera for one in named if one.held_out] or [one.camera for one in named]
        framing = frame_scene(first, cameras)
        self._renderer = partial(Renderer, backend=get_backend(), near_plane=framing.near_plane)
        self._views = comparison_views(cameras, framing)[::2]
        self._judged = sorted({0, self._count // 2 - 1, self._count - 1} - {-1})
        self._sources = [self._renderer(self._frame(number)) for number in self._judged]

    def rows(self) -> list[Row]:
        rows = [self._ours(q, alone) for alone in (False, True) for q in QUALITIES]
        if importlib.util.find_spec("DracoPy") is None:
            say("note: Measuring ours alone. For Draco: pip install DracoPy")
            return rows
        peer = [self._draco(halvings) for halvings in DRACO_HALVINGS]
        errors, sizes = zip(*sorted((row[ERROR], row[SIZE]) for row in peer), strict=True)
        for row in rows:
            if math.isfinite(equal := np.interp(row[ERROR], errors, sizes, math.nan, math.nan)):
                row["of Draco's at equal quality"] = row[SIZE] / equal
        return rows + peer

    def _ours(self, quality: float, alone: bool) -> Row:
        numbers = self._judged if alone else range(self._count)
        interval, encoding, gaussians = 1 if alone else DEFAULT_KEY_INTERVAL, [], 0
        with scratch_folder() as folder:
            path = folder / "video.tsvideo"
            with VideoWriter(path, quality=quality, key_interval=interval) as writer:
                for frame in map(self._frame, numbers):
                    encoding.append(timed(writer.write)(frame))
                    gaussians += len(frame)
            with VideoReader(path) as reader:
                began = time.perf_counter()
                kept = [f for n, f in zip(numbers, reader, strict=True) if n in self._judged]
                decoding = (time.perf_counter() - began) / len(numbers)
            size = path.stat().st_size / max(gaussians, 1)
        # The first frame also finds the video's home view, which Draco does not.
        times = fmean(encoding[1:] or [0]), decoding
        return self._row(ALONE if alone else PREDICTED, f"--quality {quality:g}", size, kept, times)

    def _draco(self, halvings: int) -> Row:
        trips = [_draco_round_trip(self._frame(number), halvings) for number in self._judged]
        size = sum(trip.size for trip in trips) / sum(len(self._frame(n)) for n in self._judged)
        times = fmean(trip.encoding for trip in trips), fmean(trip.decoding for trip in trips)
        frames = [trip.scene for trip in trips]
        return self._row(DRACO, f"steps x {2.0**-halvings:g}", size, frames, times)

    def _row(
        self, codec: str, setting: str, size: float, frames: list[Gaussians], times: Point
    ) -> Row:
        pairs = zip(self._sources, map(self._renderer, frames), strict=True)
        scores = [psnr_between(source, coded, self._views) for source, coded in pairs]
        return {
            "codec": codec,
            "setting": setting,
            SIZE: size,
            ERROR: decibels(fmean(10 ** (-score / 10) for score in scores)),
            "worst frame (dB)": min(scores),
            "encode (ms)": times[0] * 1e3,
            "decode (ms)": times[1] * 1e3,
        }


@dataclass(frozen=True)
class RoundTrip:
    scene: Gaussians
    size: int
    encoding: float  # seconds in Draco
    decoding: float


def _draco_round_trip(scene: Gaussians, halvings: int) -> RoundTrip:
    """Codes the scene by whichever of Draco's methods is smaller: a k-d tree, or differences along
    a space-filling curve."""
    ordered = scene.select(morton_order(scene.means))
    trips = [_round_trip(ordered, halvings, sequential) for sequential in (False, True)]
    return min(trips, key=lambda trip: trip.size)


def _round_trip(scene: Gaussians, halvings: int, sequential: bool) -> RoundTrip:
    import DracoPy  # pyright: ignore[reportMissingImports]

    rows = GaussianArrays.of(scene)
    unit = rows.quats / np.linalg.norm(rows.quats, axis=1, keepdims=True)
    values = {
        "quats": unit * np.where(unit[:, :1] < 0, -1, 1),
        "log_scales": np.maximum(rows.log_scales, rows.log_scales.max(1, keepdims=True) - 10),
        "opacities": rows.opacities[:, None],
        "sh": rows.sh.reshape(len(rows), -1),
    }
    steps = {name: step / 2**halvings for name, step in STEPS.items()}
    levels = {name: np.rint(values[name] / steps[name]) for name in values}
    lows = {name: array.min(0) for name, array in levels.items()}
    attributes = {name: (levels[name] - lows[name]).astype(np.uint16) for name in values}
    began = time.perf_counter()
    data = DracoPy.encode(
        rows.means,
        quantization_bits=POSITION_BITS + halvings,
        compression_level=LEVEL,
        preserve_order=sequential,
        generic_attributes=attributes,
    )
    encoded = time.perf_counter()
    cloud = DracoPy.decode(data)
    decoded = time.perf_counter()
    found = {
        name: (cloud.get_attribute_by_name(name)["data"] + lows[name]) * steps[name]
        for name in values
    }
    logits = logit(found["opacities"][:, 0].clip(1e-4, 1 - 1e-4))
    sh = found["sh"].reshape(-1, *rows.sh.shape[1:])  # it merges Gaussians that are the same
    result = GaussianArrays(np.array(cloud.points), found["quats"], found["log_scales"], logits, sh)
    return RoundTrip(result.gaussians(scene), len(data), encoded - began, decoded - encoded)

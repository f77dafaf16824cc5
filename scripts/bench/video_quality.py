"""Size against quality for splat video, beside Draco."""

import importlib.util
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np

from ...codec import VideoReader, VideoWriter, read_scene
from ...codec.formats import find_scene
from ...codec.opening import cameras_for
from ...codec.run.plots import Point, chart
from ...codec.video.frame_files import frame_files
from ...codec.video.quantisation import DEFAULT_QUALITY
from ...codec.video.writer import DEFAULT_KEY_INTERVAL
from ...splat import Gaussians, InputError
from ...splat.backends.registry import get_backend
from ...splat.rendering.evaluation import comparison_views, decibels
from ...splat.rendering.framing import frame_scene
from ...splat.rendering.renderer import Renderer
from ..console.progress import say
from ..console.tables import Row
from .draco import draco_round_trip
from .generated_scene import PERIOD, swayed

QUALITIES = 20.0, 35.0, DEFAULT_QUALITY, 65.0
DRACO_HALVINGS = -3, -2, -1, 0, 1, 2
SIZE, ERROR = "bytes a Gaussian a frame", "against the source (dB)"
PREDICTED, ALONE, DRACO = "tsvideo", "tsvideo, coded alone", "Draco"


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
        self._framing, self._backend = frame_scene(first, cameras), get_backend()
        self._views = comparison_views(cameras, self._framing)[::2]
        self._judged = sorted({0, self._count // 2 - 1, self._count - 1} - {-1})
        self._pictures = [self._draw(self._frame(number)) for number in self._judged]

    def rows(self) -> list[Row]:
        rows = [self._ours(q, alone) for alone in (False, True) for q in QUALITIES]
        if importlib.util.find_spec("DracoPy") is None:
            say("note: Measuring ours alone. For Draco: pip install DracoPy")
            return rows
        peer = [self._draco(halvings) for halvings in DRACO_HALVINGS]
        errors, sizes = zip(
            *sorted((_number(r, ERROR), _number(r, SIZE)) for r in peer), strict=True
        )
        for index, row in enumerate(rows):
            equal = np.interp(_number(row, ERROR), errors, sizes, math.nan, math.nan)
            if math.isfinite(equal):
                rows[index] = {**row, "of Draco's at equal quality": _number(row, SIZE) / equal}
        return rows + peer

    def _ours(self, quality: float, alone: bool) -> Row:
        numbers = self._judged if alone else range(self._count)
        interval, encoding, gaussians = 1 if alone else DEFAULT_KEY_INTERVAL, 0.0, 0
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "video.tsvideo")
            with VideoWriter(path, quality=quality, key_interval=interval) as writer:
                for place, frame in enumerate(map(self._frame, numbers)):
                    began = time.perf_counter()
                    writer.write(frame)
                    # The first frame also finds the video's home view, which Draco does not.
                    encoding += (time.perf_counter() - began) * (place > 0)
                    gaussians += len(frame)
            with VideoReader(path) as reader:
                began = time.perf_counter()
                kept = [f for n, f in zip(numbers, reader, strict=True) if n in self._judged]
                decoding = (time.perf_counter() - began) / len(numbers)
            size = path.stat().st_size / max(gaussians, 1)
        name, times = ALONE if alone else PREDICTED, (encoding / max(len(numbers) - 1, 1), decoding)
        return self._row(name, f"--quality {quality:g}", size, kept, times)

    def _draco(self, halvings: int) -> Row:
        trips = [draco_round_trip(self._frame(number), halvings) for number in self._judged]
        size = sum(trip.size for trip in trips) / sum(len(self._frame(n)) for n in self._judged)
        times = fmean(trip.encoding for trip in trips), fmean(trip.decoding for trip in trips)
        return self._row(
            DRACO, f"steps x {2.0**-halvings:g}", size, [t.scene for t in trips], times
        )

    def _row(
        self, codec: str, setting: str, size: float, frames: list[Gaussians], times: Point
    ) -> Row:
        pairs = zip(frames, self._pictures, strict=True)
        errors = [float(np.square(self._draw(frame) - wanted).mean()) for frame, wanted in pairs]
        return {
            "codec": codec,
            "setting": setting,
            SIZE: size,
            ERROR: decibels(fmean(errors)),
            "worst frame (dB)": decibels(max(errors)),
            "encode (ms)": times[0] * 1e3,
            "decode (ms)": times[1] * 1e3,
        }

    def _draw(self, frame: Gaussians) -> np.ndarray:
        renderer = Renderer(frame, self._backend, self._framing.near_plane)
        return np.concatenate(
            [renderer.draw(v).color.clamp(0, 1).cpu().numpy().ravel() for v in self._views]
        )


def video_plot(title: str, rows: Sequence[Row]) -> str:
    series: dict[str, list[Point]] = {}
    for codec in dict.fromkeys(row["codec"] for row in rows):
        own = [row for row in rows if row["codec"] == codec]
        times = (fmean(_number(row, f"{way} (ms)") for row in own) for way in ("encode", "decode"))
        label = "{}: {:.0f} / {:.0f} ms".format(str(codec).replace("tsvideo, ", ""), *times)
        series[label] = [(_number(row, SIZE), _number(row, ERROR)) for row in own]
    return chart(f"{title}, with times to encode / decode", (SIZE, f"PSNR {ERROR}"), series)


def _number(row: Row, column: str) -> float:
    value = row[column]
    assert isinstance(value, float)
    return value

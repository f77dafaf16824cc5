"""Scoring a video's frames, and keeping their figures in metrics.json."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import fmean
from typing import Any

import msgspec

from ...raster.cpu.machine import default_machine
from ...splat import View
from ...splat.dynamic.state import STATE_FILE, State, read_state
from ...splat.dynamic.trainer import Frame
from ...splat.io.memory import peak_memory_mb
from ...splat.io.run_file import Measure
from ...splat.rendering.evaluation import Lpips, mean_scores, score
from ...splat.rendering.renderer import Renderer
from .folder import VideoFolder
from .pictures import PICTURE_EVERY, HeldOutPictures, frame_picture

MOST_UNWRITTEN = 1 / 32  # of the frames so far, that metrics.json may lag by

Figures = dict[str, Any]


class FrameMetrics:
    """Every frame's figures. Saving them all after each frame would take quadratic time. So
    the state carries only the `unwritten` ones, and metrics.json is rewritten ever less often."""

    def __init__(self, folder: VideoFolder, unwritten: Sequence[Figures] = ()) -> None:
        """`unwritten` are those of the state that is resumed."""
        self._folder, self.unwritten = folder, list(unwritten)
        self._written = _figures_before(unwritten[0]["frame"], folder) if unwritten else []

    @property
    def is_due(self) -> bool:
        return len(self.unwritten) > MOST_UNWRITTEN * len(self._written)

    def write(self, gaussians: int, fps: float | None, backend: str) -> Figures:
        """Writes metrics.json, and returns its contents."""
        per_frame = self._written + self.unwritten
        self._folder.write_metrics(metrics := _metrics_of(per_frame, gaussians, fps, backend))
        self._written, self.unwritten = per_frame, []
        return metrics


class _Written(msgspec.Struct):
    """The part of a frame's figures that the totals are made from."""

    frame: int
    steps: int
    seconds: Measure
    train_seconds: Measure
    psnr: float = 0.0
    ssim: float = 0.0
    lpips: float = 0.0
    lost: tuple[str, ...] = ()


def read_resumable_state(folder: VideoFolder) -> State:
    """Reads a run's state, and refuses one whose figures `FrameMetrics` cannot go on from."""
    state = read_state(folder.state)
    try:
        figures = msgspec.convert(state.command.get("per_frame"), list[_Written])
        if not figures or figures[-1].frame != state.frame_state.frame:
            raise ValueError("its figures are not those of its frame")
    except ValueError as error:
        raise STATE_FILE.refusal(folder.state, error) from error
    return state


def _figures_before(frame: int, folder: VideoFolder) -> list[Figures]:
    """Reads earlier figures from metrics.json. A run goes on without them if it is damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        per_frame = json.loads(folder.metrics.read_bytes())["per_frame"]
        msgspec.convert(per_frame, list[_Written])
        return [figures for figures in per_frame if figures["frame"] < frame]
    return []


def score_frame(
    renderer: Renderer, frame: Frame, folder: VideoFolder, is_last: bool, lpips: Lpips | None
) -> Figures:
    """Scores the held-out views against their pictures as they were recorded."""

    def scored(view: View) -> Figures:
        found = score(renderer, view, lpips=lpips)
        if is_last or frame.number % PICTURE_EVERY == 0:
            name = frame_picture(view.name, frame.number)  # a killed run may have written it
            HeldOutPictures(folder.pictures).write(name, found.side_by_side(), replace=True)
        return {"name": view.name, **found.figures()}

    # torch has one thread here, and SSIM is most of the work. LPIPS's network cannot be shared.
    is_parallel = renderer.backend.name == "cpu" and not lpips
    with ThreadPoolExecutor(default_machine().threads if is_parallel else 1) as pool:
        cameras = list(pool.map(scored, frame.held_out_views))
    return {**mean_scores(cameras), "held_out": cameras} if cameras else {}


def _metrics_of(
    per_frame: list[Figures], gaussians: int, fps: float | None, backend: str
) -> Figures:
    metrics: Figures = {"gaussians": gaussians, "frames": per_frame[-1]["frame"] + 1}
    if fps:
        metrics["fps"] = fps
    metrics |= {name: sum(f[name] for f in per_frame) for name in ("steps", "train_seconds")}
    metrics["backend"] = backend
    if later := [figures for figures in per_frame if figures["frame"]]:
        metrics["seconds_per_frame"] = fmean(figures["seconds"] for figures in later)
    metrics |= mean_scores(per_frame)
    return {**metrics, "peak_memory_mb": peak_memory_mb(), "per_frame": per_frame}

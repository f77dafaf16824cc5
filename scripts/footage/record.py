"""Writing a frame's results, and the figures of a run of `train-video`."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import fmean
from typing import Any

import msgspec

from ...codec.run.pictures import PICTURE_EVERY
from ...raster.cpu.machine import default_machine
from ...splat import View
from ...splat.dynamic.state import STATE_FILE, State, read_state
from ...splat.io.memory import peak_memory_mb
from ...splat.io.run_file import Measure
from ...splat.rendering.evaluation import score
from ...splat.rendering.renderer import Renderer
from .folder import VideoFolder

MOST_UNWRITTEN = 1 / 32  # of the frames so far, that metrics.json may lag by

Figures = dict[str, Any]


class Record:
    """Every frame's figures. Saving them all after each frame would take time as their square. So
    the state carries only the `unwritten` ones, and metrics.json is rewritten ever less often."""

    def __init__(self, folder: VideoFolder, unwritten: Sequence[Figures] = ()) -> None:
        """`unwritten` are those of the state that is resumed."""
        self._folder, self.unwritten = folder, list(unwritten)
        self._written = _figures_before(unwritten[0]["frame"], folder) if unwritten else []

    @property
    def is_due(self) -> bool:
        return len(self.unwritten) > MOST_UNWRITTEN * len(self._written)

    def write(self, gaussians: int, fps: float | None, backend: str) -> Figures:
        """Returns the metrics."""
        per_frame = self._written + self.unwritten
        self._folder.write_metrics(metrics := metrics_of(per_frame, gaussians, fps, backend))
        self._written, self.unwritten = per_frame, []
        return metrics


class _Written(msgspec.Struct):
    """What the totals are made from."""

    frame: int
    steps: int
    seconds: Measure
    train_seconds: Measure
    psnr: float = 0.0
    ssim: float = 0.0
    lost: tuple[str, ...] = ()


def resumed_state(folder: VideoFolder) -> State:
    """With figures that a `Record` can go on from."""
    state = read_state(folder.state)
    try:
        figures = msgspec.convert(state.command.get("per_frame"), list[_Written])
        if not figures or figures[-1].frame != state.frame_state.frame:
            raise ValueError("its figures are not those of its frame")
    except ValueError as error:
        raise STATE_FILE.refusal(folder.state, error) from error
    return state


def _figures_before(frame: int, folder: VideoFolder) -> list[Figures]:
    """Figures that have been deleted or damaged are no reason to refuse a run."""
    with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
        per_frame = json.loads(folder.metrics.read_bytes())["per_frame"]
        msgspec.convert(per_frame, list[_Written])
        return [figures for figures in per_frame if figures["frame"] < frame]
    return []


def scores(
    renderer: Renderer, views: Sequence[View], folder: VideoFolder, frame: int, is_last: bool
) -> Figures:
    """Of the held-out `views`, against their pictures as they were recorded."""

    def scored(view: View) -> Figures:
        found = score(renderer, view)
        if is_last or frame % PICTURE_EVERY == 0:
            folder.write_frame_picture(view.name, frame, found.side_by_side())
        return {"name": view.name, "psnr": found.psnr, "ssim": found.ssim}

    # torch has one thread here, and SSIM is most of the work.
    with ThreadPoolExecutor(
        default_machine().threads if renderer.easel.name == "cpu" else 1
    ) as pool:
        cameras = list(pool.map(scored, views))
    return {**_means(cameras), "held_out": cameras} if cameras else {}


def metrics_of(
    per_frame: list[Figures], gaussians: int, fps: float | None, backend: str
) -> Figures:
    metrics: Figures = {"gaussians": gaussians, "frames": per_frame[-1]["frame"] + 1}
    if fps:
        metrics["fps"] = fps
    metrics |= {name: sum(f[name] for f in per_frame) for name in ("steps", "train_seconds")}
    metrics["backend"] = backend
    if later := [figures for figures in per_frame if figures["frame"]]:
        metrics["seconds_per_frame"] = fmean(figures["seconds"] for figures in later)
    metrics |= _means([figures for figures in per_frame if {"psnr", "ssim"} <= {*figures}])
    return {**metrics, "peak_memory_mb": peak_memory_mb(), "per_frame": per_frame}


def _means(scored: list[Figures]) -> Figures:
    return {name: fmean(one[name] for one in scored) for name in ("psnr", "ssim") if scored}

"""Quality against time, measured on the real command in a process of its own."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from typer import Exit

from ...codec import read_scene
from ...codec.run.folder import RunFolder
from ...codec.run.plots import Point, chart
from ...splat import Capture
from ...splat.rendering.evaluation import score
from ...splat.rendering.renderer import Renderer
from ..console.progress import say
from ..console.tables import Row


def run_command(*arguments: str | Path) -> None:
    """Runs it in a process of its own, so that its time and memory are its own. Its output is shown
    only if it fails."""
    command = [sys.executable, "-m", "tilesplat.scripts.cli", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        say(result.stderr.rstrip())
        raise Exit(2 if result.returncode == 2 else 1)


def run_training_command(capture: Path, output: Path, *flags: str | Path) -> dict[str, Any]:
    """Returns its metrics."""
    say(f"Training with {' '.join(map(str, flags))}")
    run_command("train-scene", capture.absolute(), "-o", output, "--overwrite", *flags)
    return json.loads(RunFolder(output).metrics.read_text())


def train(capture: Path, output: Path, downscale: float, seconds: float) -> Row:
    start, flags = time.perf_counter(), ("--eval", f"--downscale={downscale}", f"--time={seconds}")
    metrics = run_training_command(capture, output, *flags)
    whole = time.perf_counter() - start
    return {
        "back end": metrics["backend"],
        "training (s)": metrics["train_seconds"],
        "whole command (s)": whole,
        "steps": metrics["steps"],
        "Gaussians": metrics["gaussians"],
        "PSNR (dB)": metrics["psnr"],
        "SSIM": metrics["ssim"],
        "peak memory (MB)": metrics["peak_memory_mb"],
    }


def score_scene(other: Path, capture: Capture) -> Row:
    """`other` may end in "=SECONDS": the time that its tool took."""
    timed = re.fullmatch(r"(.+)=(\d+\.?\d*)", str(other))
    path = Path(timed[1]) if timed else other
    scene = read_scene(path).moved_to(capture.origin)
    renderer = Renderer(scene)
    scores = [(s.psnr, s.ssim) for s in (score(renderer, v) for v in capture.held_out_views)]
    psnr, ssim = map(fmean, zip(*scores, strict=True))
    took = {"whole command (s)": float(timed[2])} if timed else {}
    return {"scene": str(path), **took, "Gaussians": len(scene), "PSNR (dB)": psnr, "SSIM": ssim}


def time_plot(
    name: str, ours: Sequence[Mapping[str, Any]], others: Sequence[Mapping[str, Any]]
) -> str:
    """Other tools' timed scenes are joined into a line for each folder, which is named after it."""
    series: dict[str, list[Point]] = {}
    for row in *ours, *others:
        tool = Path(row["scene"]).absolute().parent.name if "scene" in row else "tilesplat"
        if seconds := row.get("whole command (s)"):
            series.setdefault(tool, []).append((seconds, row["PSNR (dB)"]))
    labels = "Seconds, for the whole command", "PSNR on held-out photos (dB)"
    return chart(f"Quality against time on {name}", labels, series, log_x=True)

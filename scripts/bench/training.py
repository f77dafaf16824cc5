"""Quality against time, measured on the real command in a process of its own."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

from typer import Exit

from ...codec import read_scene
from ...splat import Capture
from ...splat.painter import Painter
from ...splat.training.evaluation import score
from ..progress import say
from ..run_folder import RunFolder
from ..tables import Row


def train(capture: Path, output: Path, downscale: float, seconds: float) -> Row:
    say(f"Training for {seconds:g} s")
    command = [sys.executable, "-m", "tilesplat.scripts.cli", "train-scene", capture.absolute()]
    command += [
        "-o",
        output,
        "--overwrite",
        "--eval",
        f"--downscale={downscale}",
        f"--time={seconds}",
    ]
    start = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    whole = time.perf_counter() - start
    if result.returncode:
        say(result.stderr.rstrip())
        raise Exit(2 if result.returncode == 2 else 1)
    metrics = json.loads(RunFolder(output).metrics.read_text())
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


def score_scene(path: Path, capture: Capture) -> Row:
    scene = read_scene(path).moved_to(capture.origin)
    painter = Painter(scene)
    scores = [(s.psnr, s.ssim) for s in (score(painter, v) for v in capture.held_out_views)]
    psnr, ssim = map(fmean, zip(*scores, strict=True))
    return {"scene": str(path), "Gaussians": len(scene), "PSNR (dB)": psnr, "SSIM": ssim}

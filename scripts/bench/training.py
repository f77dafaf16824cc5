"""Quality against time, with or without given poses, measured on the real `train-scene`."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from ...codec import read_scene
from ...splat import Capture, load_capture
from ...splat.datasets.reconstruction import NoPosesError
from ...splat.io.atomic import scratch_folder
from ...splat.io.video_file import is_video
from ...splat.rendering.evaluation import evaluate
from ...viewer.mp4 import mp4_writer
from .measuring import train_scene
from .results import Row, Tables, write_plot

FPS = 10
SHOWINGS = 3  # frames of each photo, of which one is sharp
SMEARS = (3, 0), (0, 3)  # radii of the blur, in pixels


def train(capture: Path, output: Path, downscale: float, seconds: float) -> Row:
    metrics = train_scene(
        capture, output, "--eval", f"--downscale={downscale}", f"--time={seconds}"
    )
    return {
        "back end": metrics["backend"],
        "training (s)": metrics["train_seconds"],
        "whole command (s)": metrics["command_seconds"],
        "steps": metrics["steps"],
        "Gaussians": metrics["gaussians"],
        "PSNR (dB)": metrics["psnr"],
        "SSIM": metrics["ssim"],
        "peak memory (MB)": metrics["peak_memory_mb"],
    }


def score_scene(other: Path, capture: Capture) -> Row:
    """`other` may end in "=SECONDS": the time that its tool took."""
    match = re.fullmatch(r"(.+)=(\d+\.?\d*)", str(other))
    path = Path(match[1]) if match else other
    found = evaluate(scene := read_scene(path), capture.held_out_views, origin=capture.origin)
    took = {"whole command (s)": float(match[2])} if match else {}
    scores = {"Gaussians": len(scene), "PSNR (dB)": found.psnr, "SSIM": found.ssim}
    return {"scene": str(path), **took, **scores}


def write_time_plot(path: Path, name: str, rows: list[Row]) -> None:
    """Other tools' timed scenes are joined into a line for each folder, which is named after it."""
    points = []
    for row in rows:
        tool = Path(row["scene"]).absolute().parent.name if "scene" in row else "tilesplat"
        if seconds := row.get("whole command (s)"):
            points.append((tool, seconds, row["PSNR (dB)"]))
    labels = "Seconds, for the whole command", "PSNR on held-out photos (dB)"
    write_plot(path, f"Quality against time on {name}", labels, points, log_x=True)


def pose_tables(path: Path, *flags: str) -> Tables:
    """An input that has poses is filmed first, and solved from the film. The flags are
    train-scene's."""
    with scratch_folder() as folder:
        footage = path
        with suppress(NoPosesError):
            footage = path if is_video(path) else film(path, folder / "film.mp4")
        metrics = train_scene(footage, folder / "run", "--eval", *flags)
    poses = metrics["poses"]
    row = {
        "input": path.name + ("" if footage == path else ", filmed"),
        "registered": f"{poses['registered']} of {poses['shots']}",
        "reprojection (px)": poses["reprojection_error"],
        "solving (s)": poses["seconds"],
        "whole command (s)": metrics["command_seconds"],
        "PSNR (dB)": metrics["psnr"],
        "SSIM": metrics["ssim"],
    }
    yield "Without poses", [row]


def film(capture: Path, video: Path) -> Path:
    """Films the photos as a shaky hand might. They must be of one size."""
    random = np.random.default_rng(0)
    views = load_capture(capture).views
    height, width = (side // 2 * 2 for side in views[0].pixels.shape[:2])
    with mp4_writer(video, FPS, width, height) as append:
        for view in views:
            photo = Image.fromarray(view.pixels[:height, :width, :3])
            sharp = random.integers(SHOWINGS)
            blurred = photo.filter(ImageFilter.BoxBlur(SMEARS[random.random() >= 0.5]))
            for showing in range(SHOWINGS):
                append(np.asarray(photo if showing == sharp else blurred))
    return video

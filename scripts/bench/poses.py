"""From photos or a video without poses to a scene, measured on the real command."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from ...splat import load_capture
from ...splat.datasets.reconstruction import NoPosesError
from ...splat.io.video_file import is_video
from ...viewer.mp4 import mp4_writer
from ..console.tables import Row
from .training import run_training_command

FPS = 10
SHOWINGS = 3  # frames of each photo, of which one is sharp
SMEARS = (3, 0), (0, 3)  # radii of the blur, in pixels


def pose_tables(path: Path, *flags: str) -> Iterator[tuple[str, list[Row]]]:
    """An input that has poses is filmed first, and solved from the film. The flags are
    train-scene's."""
    yield "Without poses", [_measure(path, flags)]


def film(capture: Path, video: Path) -> Path:
    """Films the photos as a shaky hand might. They must be of one size."""
    random = np.random.default_rng(0)
    views = load_capture(capture).views
    with mp4_writer(video, FPS) as append:
        for view in views:
            height, width = (side // 2 * 2 for side in view.pixels.shape[:2])
            photo = Image.fromarray(view.pixels[:height, :width, :3])
            sharp = random.integers(SHOWINGS)
            blurred = photo.filter(ImageFilter.BoxBlur(SMEARS[random.random() >= 0.5]))
            for showing in range(SHOWINGS):
                append(np.asarray(photo if showing == sharp else blurred))
    return video


def _measure(path: Path, flags: tuple[str, ...]) -> Row:
    with tempfile.TemporaryDirectory() as scratch:
        footage = path
        with suppress(NoPosesError):
            footage = path if is_video(path) else film(path, Path(scratch, "film.mp4"))
        start = time.perf_counter()
        metrics = run_training_command(footage, Path(scratch, "run"), "--eval", *flags)
        whole = time.perf_counter() - start
    poses = metrics["poses"]
    return {
        "input": path.name + ("" if footage == path else ", filmed"),
        "registered": f"{poses['registered']} of {poses['shots']}",
        "reprojection (px)": poses["reprojection_error"],
        "solving (s)": poses["seconds"],
        "whole command (s)": whole,
        "PSNR (dB)": metrics["psnr"],
        "SSIM": metrics["ssim"],
    }

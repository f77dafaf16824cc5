"""From photos or a video without poses to a scene, measured on the real command."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from ...splat import load_capture
from ...splat.datasets.reconstruction import NoPosesError
from ...splat.io.atomic import scratch_folder
from ...splat.io.video_file import is_video
from ...viewer.mp4 import mp4_writer
from .measuring import train_scene
from .results import Tables

FPS = 10
SHOWINGS = 3  # frames of each photo, of which one is sharp
SMEARS = (3, 0), (0, 3)  # radii of the blur, in pixels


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
    with mp4_writer(video, FPS) as append:
        for view in views:
            height, width = (side // 2 * 2 for side in view.pixels.shape[:2])
            photo = Image.fromarray(view.pixels[:height, :width, :3])
            sharp = random.integers(SHOWINGS)
            blurred = photo.filter(ImageFilter.BoxBlur(SMEARS[random.random() >= 0.5]))
            for showing in range(SHOWINGS):
                append(np.asarray(photo if showing == sharp else blurred))
    return video

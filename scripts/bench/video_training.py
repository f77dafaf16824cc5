"""`train-video`, measured on the real command in a process of its own."""

import json
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy import ndimage

from ...codec import read_scene
from ...codec.run.folder import VideoFolder
from ...codec.run.options import VIDEO_PRESETS
from ...splat import View
from ...splat.datasets.video.load import load_footage
from ...splat.io.atomic import scratch_folder
from ...splat.rendering.evaluation import decibels
from ...splat.rendering.renderer import Renderer
from ..console.progress import say
from .measuring import run_command
from .results import Row, Tables

SAMPLES = 7  # frames that are looked at closely, spread over the run
MOVING = 20  # 8-bit levels from a camera's median picture, where something has moved


def video_training_tables(capture: Path, downscale: float | None, *flags: str) -> Tables:
    """The flags are train-video's, with that `downscale` among them."""
    with scratch_folder() as folder:
        say("Training the footage")
        run_command("train-video", capture.absolute(), "-o", folder, "--eval", *flags)
        yield from run_tables(capture, folder, downscale)


def run_tables(capture: Path, output: Path, downscale: float | None = None) -> Tables:
    """The run must be finished, with --eval and the standard preset."""
    folder = VideoFolder(output)
    metrics = json.loads(folder.metrics.read_bytes())
    first, *later = metrics["per_frame"]
    later = later or [{"seconds": 0.0, "moved": 0}]
    whole = {
        "back end": metrics["backend"],
        "frames": metrics["frames"],
        "Gaussians": metrics["gaussians"],
        "moved a frame": round(fmean(frame["moved"] for frame in later)),
        "first frame (s)": first["seconds"],
        "later frames (s)": fmean(frame["seconds"] for frame in later),
        "slowest (s)": max(frame["seconds"] for frame in later),
        "PSNR (dB)": metrics["psnr"],
        "worst frame (dB)": min(frame["psnr"] for frame in metrics["per_frame"] if "psnr" in frame),
        "SSIM": metrics["ssim"],
        "peak memory (MB)": metrics["peak_memory_mb"],
    }
    yield "Training a video", [whole]
    rows = _frame_rows(capture, folder, metrics["frames"], downscale)
    yield "Held-out cameras, frame by frame", rows


def _frame_rows(
    capture: Path, folder: VideoFolder, count: int, downscale: float | None
) -> list[Row]:
    """Most of a picture is still, and would hide a blurred performer from its PSNR."""
    max_side = VIDEO_PRESETS["standard"].max_side
    footage = load_footage(
        capture, frames=count, downscale=downscale, max_side=max_side, hold_out=True
    )
    chosen = np.linspace(0, count - 1, SAMPLES).round()
    frames = {
        index: [view for view in views if isinstance(view, View) and view.held_out]
        for index, views in enumerate(footage.frames(0))
        if index in chosen
    }
    views = [view for views in frames.values() for view in views]
    backgrounds = {
        name: np.median([view.pixels[..., :3] for view in views if view.name == name], axis=0)
        for name in {view.name for view in views}
    }
    return [
        {
            "frame": index,
            **frame_figures(Renderer(read_scene(folder.frame(index))), views, backgrounds),
        }
        for index, views in frames.items()
        if views
    ]


def frame_figures(renderer: Renderer, views: list[View], backgrounds: dict[str, np.ndarray]) -> Row:
    """Sharpness is the render's mean gradient over the photo's, where something has moved."""
    errors, moving_errors, edges = [], [], np.zeros(2)
    for view in views:
        drawn = renderer.draw(view.camera).color.clamp(0, 1).cpu().numpy()
        photo = view.pixels[..., :3] / 255
        moving = np.abs(view.pixels[..., :3] - backgrounds[view.name]).max(2) > MOVING
        moving = ndimage.binary_dilation(ndimage.binary_opening(moving), iterations=2)
        squares = np.square(drawn - photo).mean(2)
        errors.append(decibels(squares.mean()))
        moving_errors.append(squares[moving])
        edges += [np.hypot(*np.gradient(p.mean(2)))[moving].sum() for p in (drawn, photo)]
    moved = np.concatenate(moving_errors)
    return {
        "PSNR (dB)": fmean(errors),
        "of what moves (dB)": decibels(moved.mean()) if len(moved) else "none",
        "its sharpness": float(edges[0] / edges[1]) if edges[1] else "none",
    }

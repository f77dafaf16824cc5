"""How much memory a run will take, before any photo is loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...distributed.plan import Plan
from ...splat import Camera, Capture, View
from ...splat.memory_limit import require_room
from ...splat.training import recipe
from ...splat.training.schedule import Schedule
from ...splat.training.settings import Settings
from ...splat.training.step import Stepper
from ...splat.training.table import STATE_FIELDS, value_fields

# Fitted to the peaks of CPU runs; docs/benchmarks.md has the comparison.
PROGRAM_BYTES = 340e6  # Python and torch
TABLES = 2.0  # growth builds the new table beside the old
DRAWING_BYTES = 250  # for each Gaussian: its projection, its places in the tiles, its gradients
SHRUNK_SHARE = 0.5  # of the photos, for their copies at the ramp's last size but one
STEP_BYTES = 90  # for each pixel of a view
SCORE_BYTES = 170  # likewise, when SSIM is scored
_PAGE = "Give fewer, page with --max-resident, or share the scene among machines."


@dataclass(frozen=True)
class MemoryEstimate:
    gaussians: int
    photo_bytes: float
    device_bytes: float  # on each training device, without the photos
    host_bytes: float  # of all the run's processes together
    page_bytes: float  # on disk


def estimate_memory(
    sizes: Mapping[tuple[int, int], int],
    pixel_bytes: int,
    held_out_share: float,
    settings: Settings,
    stepper: Stepper,
    plan: Plan | None = None,
    initial_count: int = 0,
) -> MemoryEstimate:
    """`sizes` counts the views of each size, and `pixel_bytes` is what they take in memory.
    `initial_count` is that of the scene that the run starts from."""
    views = [view for size, count in sizes.items() for view in [_blank(*size)] * count]
    trained = views[: max(round(len(views) * (1 - held_out_share)), 1)]
    schedule = Schedule(settings, trained, stepper.pixels_per_second)
    gaussians = round(schedule.seed_count() / recipe.SEED_SHARE)
    gaussians = settings.max_gaussians or max(gaussians, initial_count)
    workers, limit = (plan.workers, plan.max_resident) if plan else (1, None)
    share = gaussians / workers
    resident = min(share, limit or share)
    row, largest = _row_bytes(settings), max(width * height for width, height in sizes)
    scene = resident * row * TABLES + share * DRAWING_BYTES
    picture = largest * (SCORE_BYTES if held_out_share else STEP_BYTES)
    photos, pages = pixel_bytes * (1 + SHRUNK_SHARE), gaussians * row if limit else 0
    on_disk = pages if plan and plan.page_folder else 0
    # A card's scene passes through the host when it is loaded and saved.
    each = PROGRAM_BYTES + scene + (picture if stepper.device.type == "cpu" else 0)
    host = workers * each + photos + pages - on_disk
    return MemoryEstimate(gaussians, photos, scene + picture, host, on_disk)


def refuse_too_many(settings: Settings, remedy: str = _PAGE) -> None:
    """For a run that is all in this machine's memory."""
    if count := settings.max_gaussians:
        needed = count * (_row_bytes(settings) * TABLES + DRAWING_BYTES)
        require_room("--max-gaussians", f"{count:,} Gaussians", needed, remedy)


def refuse_too_large(capture: Capture) -> None:
    """Likewise."""
    view = max(capture.views, key=lambda view: view.camera.width * view.camera.height)
    refuse_size(view.path, view.camera.width, view.camera.height)


def refuse_size(source: Path, width: int, height: int) -> None:
    job, remedy = f"training at {width}x{height}", "Give a larger --downscale."
    require_room(source, job, width * height * STEP_BYTES, remedy)


def _row_bytes(settings: Settings) -> int:
    return 4 * (value_fields(settings.sh_degree) + STATE_FIELDS)


def _blank(width: int, height: int) -> View:
    """The schedule asks a view only for its size."""
    camera = Camera(np.eye(4), 1, 1, 0, 0, width, height)
    return View("", Path(), camera, np.empty((0, 0, 3), np.uint8))

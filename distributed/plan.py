"""How a job is shared among workers. What cannot work is refused here, before anything starts."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from ..splat.backends.registry import get_fused_backend
from ..splat.datasets.memory import memory_budget
from ..splat.errors import InputError, argument
from .pages import SLOTS

PURPOSE = "draw a part of a scene"  # completes the refusal "the gsplat back end cannot ..."
MAX_WORKERS = 1024
MIN_RESIDENT = 256
MAX_PAGES = 4096  # of a rank, at the start: each costs two calls of a kernel in every step
KEPT_SHARE = 0.5  # of the photos' memory budget, for the caches of all a machine's ranks together


@dataclass(frozen=True)
class Plan:
    """Rank 0 makes the plan, and tells the other ranks."""

    workers: int
    backend: str  # cpu or cuda
    max_resident: int | None = None
    page_folder: str | None = None  # None keeps pages in the host's memory
    # For tests and benchmarks on one card. Over "gloo" all ranks use that card, and talk through
    # the host's memory. "nccl" is started even for a single rank.
    transport: str | None = None
    threads: int | None = None  # of each CPU worker, for benchmarks

    @property
    def uses_nccl(self) -> bool:
        usual = self.backend == "cuda" and self.workers > 1
        return self.transport == "nccl" if self.transport else usual

    @property
    def local_workers(self) -> int:
        return local_workers(self.workers)

    def check_room(self, count: int) -> None:
        check_room(count, self.workers, self.max_resident)

    def photo_copy_bytes(self, photo_bytes: float, largest_pixels: int) -> float:
        """Returns the memory that this machine's workers take for their strips of the photos."""
        share = 2 * self.local_workers / self.workers if self.workers > 1 else 1  # with margins
        batch = 3 * largest_pixels * batch_steps(self.workers)
        return min(share * photo_bytes, memory_budget() * KEPT_SHARE + share * batch)


def batch_steps(workers: int) -> int:
    """Returns the steps in a batch. All the ranks wait for each other only between batches, and the
    steps that share a round are chosen from one. Corrections and progress are a batch late."""
    return min(max(4 * workers, 32), 512) if workers > 1 else 4


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


def local_workers(workers: int) -> int:
    """Returns how many of the job's workers are on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if under_torchrun() else workers


def make_plan(
    workers: int | None,
    backend: str,
    max_resident: int | None,
    pages: Path | None,
    scratch: Path,
    trains: bool = False,
) -> Plan:
    if under_torchrun():
        launched = int(os.environ["WORLD_SIZE"])
        if workers not in (None, launched):
            cause = f"it is {workers}, but torchrun started {launched} processes."
            raise InputError(argument("workers"), cause, "Leave it out.")
        workers = launched
    workers = workers or 1
    if workers > 1 and not (dist.is_available() and dist.is_gloo_available()):
        cause = "this build of torch has no gloo, which the workers talk through."
        raise InputError(argument("workers"), cause, "Leave it out, or install another build.")
    if backend in ("auto", "cuda") and _card_count():
        require_cards(workers)
        if under_torchrun():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    name = get_fused_backend(backend, PURPOSE, training=trains).name
    return Plan(workers, name, max_resident, page_folder(name, pages, scratch))


def check_room(count: int, workers: int, max_resident: int | None) -> None:
    """Checks that a scene of `count` Gaussians can be paged within the limit."""
    least = math.ceil(count / workers / MAX_PAGES * 2 * SLOTS)
    if max_resident and max_resident < least:
        cause = f"{max_resident:,} is too few for a scene of {count:,} Gaussians."
        remedy = f"Give {least:,} or more, or add {argument('workers')}."
        raise InputError(argument("max_resident"), cause, remedy)


def require_cards(workers: int) -> None:
    """Checks that this machine's part of a job of `workers` can run on its GPUs."""
    here, cards = local_workers(workers), _card_count()
    if not cards:
        remedy = f"Give every machine one, or add {argument('backend', 'cpu')}."
        raise InputError(
            argument("backend"), "the job runs on GPUs, and this machine has none.", remedy
        )
    if here > cards:
        cause = f"{here} workers need a GPU each, and this machine has {cards}."
        remedy = f"Use fewer. To fit a larger scene on each, add {argument('max_resident')}."
        raise InputError(argument("workers"), cause, remedy)
    if workers > 1 and not dist.is_nccl_available():
        paging = argument("max_resident")
        cause = "GPUs talk through NCCL, which this build of torch lacks, as all for Windows do."
        remedy = f"Use one GPU, with {paging} for a large scene, or run under Linux or WSL 2."
        raise InputError(argument("workers"), cause, remedy)


def page_folder(backend: str, pages: Path | None, scratch: Path) -> str | None:
    """Returns the folder to page to, or None for the host's memory. A CPU gains nothing by paging
    to its own memory, so without `pages` it uses `scratch`."""
    if pages and not (pages.is_dir() and os.access(pages, os.W_OK)):
        cause = "is not a folder that can be written to."
        raise InputError(pages, cause, f"Check {argument('page_dir')}.")
    folder = pages or (scratch if backend == "cpu" else None)
    return folder and str(folder.absolute())


def _card_count() -> int:
    """Returns the number of NVIDIA GPUs. torch also counts AMD's, which cannot run the kernels."""
    return 0 if torch.version.hip else torch.cuda.device_count()

"""How a job is to be spread, and the refusal of what cannot work, before anything starts."""

import os
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from ..splat.backends.steppers import training_backend
from ..splat.errors import InputError
from ..splat.rendering.renderer import find_easel

MIN_RESIDENT = 256


@dataclass(frozen=True)
class Plan:
    """Rank 0 decides it, from its flags and its checkpoint. The others are told."""

    workers: int
    backend: str  # cpu or cuda
    max_resident: int | None = None
    page_folder: str | None = None  # None keeps pages in the host's memory
    # For tests and benchmarks on one card. Over "gloo" all ranks use that card, and talk through
    # the host's memory. "nccl" is started even for a single rank.
    transport: str | None = None

    @property
    def uses_nccl(self) -> bool:
        usual = self.backend == "cuda" and self.workers > 1
        return self.transport == "nccl" if self.transport else usual


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR"))


def local_workers(workers: int) -> int:
    """How many of the job's are on this machine."""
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
            raise InputError("--workers", cause, "Leave the flag out.")
        workers = launched
    workers = workers or 1
    if max_resident is not None and max_resident < MIN_RESIDENT:
        cause = f"{max_resident} is too few."
        raise InputError("--max-resident", cause, f"Give at least {MIN_RESIDENT}.")
    if workers > 1 and not (dist.is_available() and dist.is_gloo_available()):
        cause = "this build of torch has no gloo, which the workers talk through."
        raise InputError("--workers", cause, "Leave the flag out, or install another build.")
    if backend in ("auto", "cuda") and _card_count():
        require_cards(workers)
        if under_torchrun():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    name = training_backend(backend) if trains else find_easel(backend).name
    if name not in ("cpu", "cuda"):
        raise InputError("--backend", f"{name} cannot draw a part of a scene.", "Use cpu or cuda.")
    return Plan(workers, name, max_resident, page_folder(name, pages, scratch))


def require_cards(workers: int) -> None:
    """That this machine's part of a job of `workers` can run on its GPUs."""
    here, cards = local_workers(workers), _card_count()
    if not cards:
        remedy = "Give every machine one, or add --backend cpu."
        raise InputError("--backend", "the job runs on GPUs, and this machine has none.", remedy)
    if here > cards:
        cause = f"{here} workers need a GPU each, and this machine has {cards}."
        remedy = "Use fewer. To fit a larger scene on each, add --max-resident."
        raise InputError("--workers", cause, remedy)
    if workers > 1 and not dist.is_nccl_available():
        cause = "GPUs talk through NCCL, which this build of torch lacks, as all for Windows do."
        remedy = "Use one GPU, with --max-resident for a large scene, or run under Linux or WSL 2."
        raise InputError("--workers", cause, remedy)


def page_folder(backend: str, pages: Path | None, scratch: Path) -> str | None:
    """A CPU's own memory is no place to page to, so without `pages` it uses `scratch`."""
    if pages and not (pages.is_dir() and os.access(pages, os.W_OK)):
        raise InputError(pages, "is not a folder that can be written to.", "Check --page-dir.")
    folder = pages or (scratch if backend == "cpu" else None)
    return folder and str(folder.absolute())


def _card_count() -> int:
    """torch counts AMD's cards as CUDA's, and the kernels do not run on those."""
    return 0 if torch.version.hip else torch.cuda.device_count()

"""The flags that spread a scene over several devices, or past one device's memory."""

import enum
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from ...splat.errors import InputError
from ..console.progress import say

if TYPE_CHECKING:
    from ...distributed.model import ShardedModel
    from ...distributed.plan import Plan

MAX_WORKERS = 1024


class Saving(enum.StrEnum):
    geometric = enum.auto()
    transmittance = enum.auto()
    consolidation = enum.auto()


Workers = Annotated[
    int | None,
    Option(metavar="N", min=1, max=MAX_WORKERS, help="Share the scene among N GPUs or processes."),
]
MaxResident = Annotated[
    int | None, Option(metavar="N", help="Keep at most N Gaussians on a device; page the rest.")
]
PageDir = Annotated[
    Path | None,
    Option(metavar="DIR", help="Page to files here.  [default on a GPU: the host's memory]"),
]
Without = Annotated[
    list[Saving] | None, Option(help="Switch off a saving of the workers' traffic; repeatable.")
]


@dataclass(frozen=True)
class Spread:
    workers: int | None = None
    max_resident: int | None = None
    page_dir: Path | None = None
    without: tuple[Saving, ...] = ()

    def __post_init__(self) -> None:
        if self.page_dir and self.max_resident is None:
            raise InputError("--page-dir", "it is for --max-resident.", "Add that, or drop this.")
        if self.without and (self.workers or 1) == 1 and "RANK" not in os.environ:
            raise InputError("--without", "it is for --workers.", "Add that, or drop this.")

    def flags(self) -> list[str]:
        given = {name: value for name, value in vars(self).items() if value and name != "without"}
        pairs = [*given.items(), *(("without", saving) for saving in self.without)]
        return [
            word for name, value in pairs for word in ("--" + name.replace("_", "-"), str(value))
        ]

    def fills_this_machine(self) -> bool:
        """Whether all the Gaussians are on its devices at once."""
        from ...distributed.plan import under_torchrun

        return self.max_resident is None and not under_torchrun()

    def follow(self, scratch: Path) -> None:
        """A process that torchrun started as any rank but 0 works from here, and then exits."""
        from ...distributed.plan import under_torchrun
        from ...distributed.process_group import serve
        from ..system import check_environment

        if under_torchrun() and (rank := int(os.environ["RANK"])):
            check_environment()
            serve(rank, int(os.environ["WORLD_SIZE"]), self.page_dir, scratch)
            raise Exit(0)

    @contextmanager
    def scene(
        self, backend: str, scratch: Path, trains: bool = False
    ) -> Iterator["ShardedModel | None"]:
        """An empty one, or None if one device is to hold it all. A CPU pages to `scratch`."""
        if (plan := self.plan(backend, scratch, trains)) is None:
            yield None
            return
        from ...distributed.model import ShardedModel
        from ...distributed.plan import local_workers, under_torchrun
        from ...distributed.process_group import start_group
        from ...raster.cpu.machine import usable_cores

        if under_torchrun() and (here := local_workers(plan.workers)) > (cores := usable_cores()):
            remedy = "Under Slurm, give --cpus-per-task to sbatch and to srun."
            say(f"warning: {here} workers share {cores} of this machine's cores. {remedy}")
        with start_group(plan) as group:
            yield ShardedModel(group, frozenset(s.value for s in Saving if s not in self.without))

    def plan(self, backend: str, scratch: Path, trains: bool = False) -> "Plan | None":
        """None if one device is to hold it all. Refuses what cannot work, and starts nothing."""
        from ...distributed.plan import make_plan, under_torchrun
        from ..system import check_environment

        check_environment()
        if (self.workers or 1) == 1 and self.max_resident is None and not under_torchrun():
            return None
        return make_plan(self.workers, backend, self.max_resident, self.page_dir, scratch, trains)

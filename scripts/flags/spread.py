"""The flags that shard a scene among several devices, or page it."""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from ...distributed import Cluster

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

    def flags(self) -> list[str]:
        """Returns these flags as words of a command line."""
        given = {name: value for name, value in vars(self).items() if value and name != "without"}
        pairs = [*given.items(), *(("without", saving) for saving in self.without)]
        return [
            word for name, value in pairs for word in ("--" + name.replace("_", "-"), str(value))
        ]

    def cluster(self, backend: str | None, scratch: Path, training: bool = False) -> "Cluster":
        """Returns the cluster that the flags describe, not yet started."""
        from ...distributed import Cluster
        from ..system import check_environment

        check_environment()
        paging = {"max_resident": self.max_resident, "page_dir": self.page_dir}
        cluster = Cluster(self.workers, **paging, without=self.without)
        return cluster.for_run(backend, scratch, training)

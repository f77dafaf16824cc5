"""Training and drawing on several workers, or with paging, from Python."""

import atexit
import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..raster.cpu.machine import usable_cores
from ..splat.backends.parameters import Parameters
from ..splat.backends.registry import get_backend
from ..splat.errors import InputError, argument, require_within
from ..splat.gaussians import DETAILS, Gaussians
from ..splat.notes import Note
from ..splat.rendering.renderer import Renderer
from ..splat.scene import InPieces, Pieces
from ..splat.train.model import Model, OneDevice
from ..splat.train.settings import MAX_SH_DEGREE
from .comm import is_running
from .messages import SAVINGS
from .model import ShardedModel
from .plan import MAX_WORKERS, MIN_RESIDENT, Plan, make_plan, under_torchrun
from .process_group import ProcessGroup, serve, start_group


class Cluster:
    """Worker processes that share each scene among them. Give it as a `backend`, once started.

    `workers` processes run on this machine, or else those that torchrun has started. Each keeps at
    most `max_resident` Gaussians on its device, and pages the rest, to files in `page_dir` if that
    is given. `without` names the savings to switch off. docs/distributed.md has the details.
    """

    _torchrun_is_spent = False  # its other ranks exit when the first cluster closes

    def __init__(
        self,
        workers: int | None = None,
        *,
        max_resident: int | None = None,
        page_dir: str | PathLike[str] | None = None,
        backend: str = "auto",
        without: Iterable[str] = (),
    ) -> None:
        if workers is not None:
            require_within("workers", workers, 1, MAX_WORKERS, whole=True)
        if max_resident is not None:
            require_within("max_resident", max_resident, MIN_RESIDENT, whole=True)
        self.workers = workers and int(workers)
        self.max_resident = max_resident and int(max_resident)
        self.page_dir = None if page_dir is None else Path(page_dir).expanduser()
        self.backend = backend
        self.without = frozenset(map(str, [without] if isinstance(without, str) else without))
        if unknown := self.without - set(SAVINGS):
            cause = f"{min(unknown)!r} is not a saving."
            raise InputError(argument("without"), cause, f"Choose from {', '.join(SAVINGS)}.")
        for name, other, has_other in (
            ("page_dir", "max_resident", max_resident is not None),
            ("without", "workers", (workers or 1) > 1 or under_torchrun()),
        ):
            if getattr(self, name) and not has_other:
                cause = f"it is for {argument(other)}."
                raise InputError(argument(name), cause, "Add that, or drop this.")
        self._scratch: Path | None = None  # where a CPU pages without `page_dir`
        self._training = True
        self._running: ExitStack | None = None
        self._group: ProcessGroup | None = None
        self._notes: list[Note] = []

    def __enter__(self) -> Self:
        return self if self._running else self.start()

    def __exit__(self, *error: Any) -> None:
        running, self._running, self._group = self._running, None, None
        atexit.unregister(self.close)
        if running:
            running.__exit__(*error)

    def start(self) -> Self:
        """Starts the workers. Under torchrun, only rank 0 returns: see `serve_if_worker`."""
        if self._running:
            raise InputError("the cluster", "it is already running.", "Close it first.")
        self.serve_if_worker()
        with ExitStack() as stack:
            if plan := self.plan():
                self._refuse_second_group()
                self._group = stack.enter_context(start_group(plan))
                self._note_shared_cores(plan)
            self._running = stack.pop_all()
        atexit.register(self.close)
        return self

    def close(self) -> None:
        """Stops the workers. The scenes that they hold are gone afterwards."""
        self.__exit__(None, None, None)

    def notes(self) -> list[Note]:
        """Returns what the user should know about how the work is shared. The list only grows."""
        return list(self._notes)

    # The rest serves the library and the commands, and may change.

    @property
    def is_running(self) -> bool:
        return self._running is not None

    @property
    def is_needed(self) -> bool:
        """False if one device holds the whole scene, so that the back end's name does as well."""
        return (self.workers or 1) > 1 or not self.fills_this_machine

    @property
    def fills_this_machine(self) -> bool:
        """Whether all the Gaussians are on this machine's devices at once."""
        return self.max_resident is None and not under_torchrun()

    def for_run(self, backend: str | None, scratch: Path, training: bool = True) -> Self:
        """Returns a copy that is not running, for a command's back end and scratch folder.

        Without `training`, "auto" may fall back to the CPU when a GPU lacks a package.
        """
        other = copy(self)
        other.backend, other._scratch, other._training = backend or self.backend, scratch, training
        other._running, other._group, other._notes = None, None, []
        return other

    def plan(self) -> Plan | None:
        """Refuses what cannot work, and starts nothing. Returns None unless `is_needed`."""
        if not self.is_needed:
            return None
        paging = self.max_resident, self.page_dir, self._scratch_folder()
        return make_plan(self.workers, self.backend, *paging, self._training)

    def serve_if_worker(self) -> None:
        """In a rank other than 0 of torchrun, works until rank 0 is done, and then exits."""
        if under_torchrun() and (rank := int(os.environ["RANK"])):
            self._refuse_second_group()
            serve(rank, int(os.environ["WORLD_SIZE"]), self.page_dir, self._scratch_folder())
            raise SystemExit(0)

    def new_model(self) -> Model:
        """Returns an empty model for a `Trainer`."""
        if (group := self._running_group()) is None:
            return OneDevice(get_backend(self.backend, training=True))
        return ShardedModel(group, frozenset(SAVINGS) - self.without)

    def renderer(self, scene: InPieces[Gaussians], near_plane: float = 0.01) -> Renderer:
        """Sends a scene to the workers, and returns its renderer, which holds only a sample."""
        if (group := self._running_group()) is None:
            assert isinstance(scene, Gaussians)
            return Renderer(scene, get_backend(self.backend), near_plane)
        if not len(scene):
            cause = "it holds no Gaussians to share out."
            raise InputError("the scene", cause, "Choose another scene.")
        model, first = ShardedModel(group, frozenset(SAVINGS) - self.without), next(scene.pieces())
        note = Note(
            f"GPUs that share a scene draw its harmonics up to degree {MAX_SH_DEGREE} only."
        )
        if model.name == "cuda" and first.sh_degree > MAX_SH_DEGREE and note not in self._notes:
            self._notes.append(note)
        model.fill(
            Pieces(len(scene), lambda: (Parameters.of(p, p.sh_degree) for p in scene.pieces()))
        )
        return model.renderer({name: getattr(first, name) for name in DETAILS}, near_plane)

    def _running_group(self) -> ProcessGroup | None:
        if not self._running:
            remedy = "Use it inside `with Cluster(...) as cluster:`, or call its start()."
            raise InputError(argument("backend"), "the cluster is not running.", remedy)
        return self._group

    def _scratch_folder(self) -> Path:
        return self._scratch or Path(tempfile.gettempdir())

    def _refuse_second_group(self) -> None:
        if is_running():
            cause = "torch.distributed is already running in this process."
            remedy = "Close the other cluster first, and leave init_process_group to this one."
            raise InputError("the cluster", cause, remedy)
        if Cluster._torchrun_is_spent:
            cause = "the other ranks that torchrun started have left with an earlier cluster."
            raise InputError("the cluster", cause, "Use one cluster for all of the program's work.")
        Cluster._torchrun_is_spent = under_torchrun() and int(os.environ["WORLD_SIZE"]) > 1

    def _note_shared_cores(self, plan: Plan) -> None:
        if under_torchrun() and plan.local_workers > (cores := usable_cores()):
            fact = f"{plan.local_workers} workers share {cores} of this machine's cores."
            remedy = "Under Slurm, give --cpus-per-task to sbatch and to srun."
            self._notes.append(Note(fact, remedy))

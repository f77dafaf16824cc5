"""The ranks as a team: joining up, taking orders from rank 0, and breaking up."""

import json
import math
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

import torch
from torch import Tensor

from ..raster.cpu.machine import make_machine, usable_cores
from ..raster.records import BackendUnavailableError
from ..splat.backends.cpu.stages import CpuStages
from ..splat.backends.cuda.loading import load_stages
from ..splat.backends.stages import Stages
from ..splat.errors import InputError, WorkerError
from ..splat.io.atomic import scratch_folder
from ..splat.io.memory import memory_errors
from ..splat.rendering.renderer import refusing_unavailable
from . import messages
from .comm import Communicator, int_tensor
from .plan import Plan, local_workers, page_folder, require_cards, under_torchrun
from .processes import WorkerProcesses, leave_with_parent
from .rendezvous import Membership, joined
from .shard import CELL_SHARE
from .watchdog import Watchdog, gist
from .worker import Worker

WORK_TIMEOUT = timedelta(minutes=10)  # for a rank that is alive but never answers
MAX_CELLS = 256  # of a rank, at the start. Each costs a pass over the picture.


def check_room(count: int, workers: int, max_resident: int | None) -> None:
    """That a scene of `count` Gaussians can be paged."""
    least = math.ceil(count / workers / (CELL_SHARE * MAX_CELLS))
    if max_resident and max_resident < least:
        cause = f"{max_resident:,} is too few for a scene of {count:,} Gaussians."
        raise InputError("--max-resident", cause, f"Give {least:,} or more, or add --workers.")


class ProcessGroup:
    """Rank 0's hold on all the ranks."""

    def __init__(
        self,
        worker: Worker,
        control: Communicator,
        processes: WorkerProcesses,
        watchdog: Watchdog | None = None,
    ) -> None:
        self.worker, self.control, self._processes = worker, control, processes
        self._watchdog = watchdog or Watchdog()
        control.timeout = WORK_TIMEOUT  # only the processes ever wait idle
        self.size, self.reports = control.size, [worker.report()]
        self._others, self._failure = list(range(1, self.size)), None

    def broadcast(self, message: messages.AnyMessage, rows: Tensor | None = None) -> Tensor:
        """Returns what the message makes, if anything."""
        with self._together():
            messages.send(self.control, "orders", message, self._others)
            made = self.worker.handle(message, rows)
            if isinstance(message, messages.REPORTED):
                theirs = [messages.receive(self.control, r, messages.Report) for r in self._others]
                self.reports = [self.worker.report(), *theirs]
        return torch.empty(0, dtype=torch.float32, device="cpu") if made is None else made

    def send_photo(self, photo: messages.Photo, ranks: list[int]) -> None:
        with self._together():
            messages.send(self.control, "photos", photo, [rank for rank in ranks if rank])
            if 0 in ranks:
                self.worker.handle(photo)

    def stop(self) -> bool:
        """Returns whether every rank has been told to stop."""
        if self._failure is None:
            with suppress(WorkerError):
                self._processes.expect_exits()
                self.broadcast(messages.Stop())
        if self._failure:
            self._watchdog.report(self._failure)
        return self._failure is None

    @contextmanager
    def _together(self) -> Iterator[None]:
        """Once an message has failed half-way, the ranks are out of step for good."""
        if self._failure:
            raise WorkerError(self._failure)
        self._failure = "the workers were interrupted in the middle of a task"
        try:
            with _failing(0, self._watchdog), self._watchdog.timing(self.worker.comm, WORK_TIMEOUT):
                yield
        except WorkerError as error:
            self._failure = error.cause
            raise
        self._failure = None


@contextmanager
def start_group(plan: Plan) -> Iterator[ProcessGroup]:
    """As rank 0. Starts the other ranks on this machine, unless torchrun has."""
    with ExitStack() as stack:
        if plan.max_resident and plan.page_folder:  # it outlasts the processes, however they end
            plan = replace(plan, page_folder=str(stack.enter_context(_pages(plan.page_folder))))
        processes, store_file = stack.enter_context(WorkerProcesses()), None
        watchdog = stack.enter_context(Watchdog(processes.cause))
        if (plan.workers > 1 or plan.uses_nccl) and not under_torchrun():
            store_file = stack.enter_context(scratch_folder()) / "store_file"
            for rank in range(1, plan.workers):
                # Unlike msgspec, json takes a path that is not Unicode.
                argument = json.dumps([rank, plan.workers, plan.page_folder, str(store_file)])
                processes.start(__name__, argument)
        with _failing(0, watchdog):
            member = stack.enter_context(
                joined(0, plan.workers, store_file, WORK_TIMEOUT, watchdog)
            )
            stages = _prepare_all(plan, member.control, processes)
            worker = stack.enter_context(_worker(plan, stages, member, watchdog))
        group = ProcessGroup(worker, member.control, processes, watchdog)
        try:
            yield group
        finally:
            member.all_stopped = group.stop()


def serve(
    rank: int, size: int, pages: Path | None, scratch: Path, store_file: Path | None = None
) -> None:
    """As any other rank, until rank 0 is done. Of the plan, only where it pages is its own."""
    torch.set_num_threads(1)
    watchdog = Watchdog()
    with ExitStack() as stack, _failing(rank, watchdog):
        if store_file is None:  # otherwise rank 0 has started this process, and ends it
            stack.enter_context(watchdog)
        member = stack.enter_context(joined(rank, size, store_file, WORK_TIMEOUT, watchdog))
        control = member.control
        plan, stages = _prepare(control, pages, scratch)
        worker = stack.enter_context(_worker(plan, stages, member, watchdog))
        hang_up = [] if sys.platform == "win32" else [signal.SIGHUP]
        for number in signal.SIGINT, signal.SIGTERM, *hang_up:  # rank 0 needs the others to save
            signal.signal(number, signal.SIG_IGN)
        while not isinstance(
            message := messages.receive(control, 0, messages.AnyMessage), messages.Stop
        ):
            with watchdog.timing(worker.comm, WORK_TIMEOUT):
                worker.handle(message)
                if isinstance(message, messages.REPORTED):
                    messages.send(control, "orders", worker.report(), [0])
        member.all_stopped = True


@contextmanager
def _failing(rank: int, watchdog: Watchdog) -> Iterator[None]:
    """Names the first cause of a failure, and tells it to the others before they lose touch."""
    try:
        with memory_errors():
            yield
    except MemoryError as error:
        cause = f"worker {rank} ran out of memory; add workers, or lower --max-resident"
        watchdog.report(cause)
        raise WorkerError(cause) from error
    except RuntimeError as error:
        own = f"worker {rank} stopped: " if rank else "the workers could not go on: "
        if isinstance(error, BackendUnavailableError):  # a card's kernels are checked at first use
            cause = f"{own}{error}"
        else:
            cause = watchdog.first_cause() or own + gist(error)
        watchdog.report(cause)
        raise WorkerError(cause) from error
    except OSError as error:
        watchdog.report(f"worker {rank} failed: {error}")
        raise


def _prepare_all(plan: Plan, control: Communicator, processes: WorkerProcesses) -> Stages:
    """Rank 0's stages. If any rank cannot follow the plan, all refuse it, before NCCL starts."""
    others, control.timeout = list(range(1, control.size)), WORK_TIMEOUT
    message = messages.Prepare(
        version("tilesplat"), plan.backend, plan.max_resident, plan.transport
    )
    messages.send(control, "orders", message, others)
    stages = _stages(plan, 0)
    answers = [messages.receive(control, rank, messages.Readiness) for rank in others]
    verdict = next((answer for answer in answers if answer.refusal), messages.Readiness())
    if verdict.refusal:
        processes.expect_exits()
    messages.send(control, "orders", verdict, others)
    if verdict.refusal:
        raise InputError(*verdict.refusal)
    return stages


def _prepare(control: Communicator, pages: Path | None, scratch: Path) -> tuple[Plan, Stages]:
    """Another rank's side of `_prepare_all`."""
    message: messages.Prepare = messages.receive(control, 0, messages.Prepare)
    prepared, answer = None, messages.Readiness()
    try:
        if (own := version("tilesplat")) != message.version:
            cause = f"it is version {own} here, and {message.version} on the first machine."
            raise InputError("tilesplat", cause, "Install the same on all.")
        if message.backend == "cuda" and message.transport != "gloo":
            require_cards(control.size)
        folder = page_folder(message.backend, pages, scratch) if message.max_resident else None
        plan = Plan(control.size, message.backend, message.max_resident, folder, message.transport)
        prepared = plan, _stages(plan, control.rank)
    except InputError as error:
        source = f"worker {control.rank}: {error.source}".encode(errors="replace").decode()
        answer = messages.Readiness((source, error.cause, error.remedy))
    messages.send(control, "orders", answer, [0])
    if refusal := messages.receive(control, 0, messages.Readiness).refusal:
        raise InputError(*refusal)
    assert prepared
    return prepared


@contextmanager
def _worker(plan: Plan, stages: Stages, member: Membership, watchdog: Watchdog) -> Iterator[Worker]:
    with ExitStack() as stack:
        folder = None
        if plan.max_resident and plan.page_folder:
            folder = stack.enter_context(_pages(plan.page_folder))
        comm = member.data_comm(plan.uses_nccl, stages.kernels.device)
        with watchdog.timing(comm, WORK_TIMEOUT):
            comm.all_reduce("orders", int_tensor([0]))  # NCCL wants ranks in its first operation
        yield Worker(comm, stages, plan.max_resident, folder)


@contextmanager
def _pages(parent: str) -> Iterator[Path]:
    Path(parent).mkdir(parents=True, exist_ok=True)
    with scratch_folder(Path(parent)) as folder:
        yield folder


def _stages(plan: Plan, rank: int) -> Stages:
    if plan.backend == "cuda":
        own = int(os.environ.get("LOCAL_RANK", 0)) if under_torchrun() else rank
        torch.cuda.set_device(0 if plan.transport == "gloo" else own)
        with refusing_unavailable():
            return load_stages()
    fair = max(1, usable_cores() // local_workers(plan.workers))
    return CpuStages(make_machine(threads=None if "TILESPLAT_THREADS" in os.environ else fair))


if __name__ == "__main__":
    with leave_with_parent() as argument:
        _rank, _size, _folder, _store_file = json.loads(argument)
        serve(_rank, _size, _folder and Path(_folder), Path(), Path(_store_file))

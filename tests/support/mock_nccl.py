"""`python -m support.mock_nccl FAULT ARGUMENTS`: one rank of train-scene, on a pretended GPU.

The CPU does the work and gloo carries it, but a group that was asked for as NCCL behaves as NCCL
does: an operation whose peer is gone never returns, and neither does destroying the group before
every rank does. FAULT is what goes wrong in this rank.
"""

import sys
import threading
from datetime import timedelta
from types import SimpleNamespace

import torch
import torch.distributed as dist

from tilesplat.distributed import comm, process_group, worker
from tilesplat.scripts import cli
from tilesplat.splat.backends.cpu.backend import CpuBackend

NCCL_GROUPS = []  # None is the default group


def hang(*_):
    threading.Event().wait()


def pretend_cards(count):
    torch.cuda.device_count, torch.cuda.set_device = lambda: count, lambda _: None
    dist.is_nccl_available = lambda: True

    def get_backend(name, *_, **__):
        return SimpleNamespace(name=("cuda" if count else "cpu") if name == "auto" else name)

    for name, module in list(sys.modules.items()):
        if name.startswith("tilesplat.distributed") and hasattr(module, "get_fused_backend"):
            module.get_fused_backend = get_backend
    process_group._backend = lambda *_: CpuBackend()


def pretend_nccl():
    def over_gloo(make):
        def made(backend, *, timeout, device_id=None, **more):
            print(f"group: {backend}", flush=True)
            group = make(backend="gloo", timeout=timedelta(minutes=5), **more)
            NCCL_GROUPS.extend([group] * (backend == "nccl"))
            return group

        return made

    def never_failing(operation):
        def operate(self, *arguments):
            try:
                return operation(self, *arguments)
            except RuntimeError:
                if self._group in NCCL_GROUPS:
                    hang()
                raise

        return operate

    def destroy(usual=dist.destroy_process_group):
        for group in NCCL_GROUPS:
            if sys.exc_info()[0]:  # the others are in the middle of a step
                hang()
            dist.barrier(group)
        usual()

    dist.init_process_group, dist.new_group = map(
        over_gloo, (dist.init_process_group, dist.new_group)
    )
    comm.Communicator.send_receive, comm.Communicator.all_reduce = map(
        never_failing, (comm.Communicator.send_receive, comm.Communicator.all_reduce)
    )
    dist.destroy_process_group = destroy


def run_out(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def impatient(self, *arguments, usual=worker.Worker._train):
    process_group.WORK_TIMEOUT = timedelta(seconds=1)  # for the messages after this first batch
    return usual(self, *arguments)


def freeze(self, *arguments, usual=worker.Worker._train):
    worker.Worker._train = hang
    return usual(self, *arguments)


if __name__ == "__main__":
    fault = sys.argv.pop(1)
    pretend_cards(0 if fault == "no-card" else 2)
    pretend_nccl()
    if replacement := {"memory": run_out, "impatient": impatient, "freeze": freeze}.get(fault):
        worker.Worker._train = replacement
    cli.train_scene_main()

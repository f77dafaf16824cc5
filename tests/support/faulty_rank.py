"""`python -m support.faulty_rank FAULT ARGUMENTS`: one rank of train-scene, on a pretended GPU.

The CPU does the work and gloo carries it, but a group that was asked for as NCCL behaves as NCCL
does: an operation whose peer is gone never returns, and neither does destroying the group before
every rank does. FAULT is what goes wrong in this rank.
"""

import sys
from datetime import timedelta
from types import SimpleNamespace

import torch
import torch.distributed as dist

from tilesplat.distributed import process_group, worker
from tilesplat.scripts import cli
from tilesplat.splat.backends.cpu.backend import CpuBackend

from support.mock_nccl import Nccl, hang, mock_nccl


def pretend_cards(count):
    torch.cuda.device_count, torch.cuda.set_device = lambda: count, lambda _: None
    dist.is_nccl_available = lambda: True

    def get_backend(name, *_, **__):
        return SimpleNamespace(name=("cuda" if count else "cpu") if name == "auto" else name)

    for name, module in list(sys.modules.items()):
        if name.startswith("tilesplat.distributed") and hasattr(module, "get_fused_backend"):
            module.get_fused_backend = get_backend
    process_group._backend = lambda *_: CpuBackend()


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
    usual = Nccl.new_group
    Nccl.new_group = lambda *a, **k: print("group:", k["backend"], flush=True) or usual(*a, **k)
    if replacement := {"memory": run_out, "impatient": impatient, "freeze": freeze}.get(fault):
        worker.Worker._train = replacement
    with mock_nccl():
        cli.train_scene_main()

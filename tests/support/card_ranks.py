"""`python -m support.card_ranks CHECK ARGUMENTS`: ranks on a card, which run one of card_checks.py.

SETUP in the environment is JSON: the card, and the plan. A card that is not the "gpu" is a strict
one, with a mocked NCCL. There a batch of steady steps must not wait until its last launch.
"""

import json
import os
import runpy
import sys
from contextlib import ExitStack, nullcontext
from unittest import mock

import torch

from tilesplat.distributed import bounds, process_group
from tilesplat.distributed.plan import Plan
from tilesplat.distributed.worker import Worker
from tilesplat.splat.backends.cuda.backend import CudaBackend

from emulator.strict import strict_card
from support import card_checks
from support.mock_nccl import mock_nccl
from support.ranks import is_worker, start_workers_as


def watch_steady_batches(steady, plan):
    """gloo takes tensors through the host, and so do page files. Both wait by design."""

    def handle(self, message, local=None, usual=Worker.handle):
        specs = [spec for together in getattr(message, "rounds", ()) for spec in together]
        is_steady = bool(specs) and all(spec.headroom for spec in specs)
        card_checks.SEEN["steady steps"] += len(specs) * is_steady
        is_strict = is_steady and plan.uses_nccl and not plan.page_folder
        with steady(reads_back=True) if is_strict else nullcontext():
            return usual(self, message, local)

    Worker.handle = handle


def main(card, **planned):
    plan, steady = Plan(backend="cuda", **planned), lambda **_: nullcontext()
    start_workers_as(__spec__.name)
    torch.set_num_threads(1)
    bounds.MEASURE_EVERY = 1  # so that it happens in a steady step
    with ExitStack() as stack:
        if card != "gpu":
            strict = stack.enter_context(strict_card())
            stack.enter_context(mock_nccl(strict, card_checks.PATIENCE))
            stack.enter_context(mock.patch.object(torch.cuda, "device_count", lambda: plan.workers))
            process_group.get_fused_backend = lambda *_, **__: CudaBackend(strict)
            steady = strict.steady
        watch_steady_batches(steady, plan)
        if is_worker():
            runpy.run_module("tilesplat.distributed", run_name="__main__")
            return
        with process_group.start_group(plan) as group:
            assert group.worker.comm.is_nccl == (plan.transport == "nccl")
            assert group.worker.backend.device.type == "cuda"
            getattr(card_checks, sys.argv[1])(group, *sys.argv[2:])


if __name__ == "__main__":
    main(**json.loads(os.environ["SETUP"]))

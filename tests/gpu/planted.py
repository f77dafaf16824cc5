"""`python -m gpu.planted CARD TOOL`: launches the fault that the tool must find."""

import sys
from pathlib import Path

import torch

from tilesplat.raster.cuda.arguments import Pointer, Struct
from tilesplat.raster.cuda.device import Kernel
from tilesplat.raster.cuda.recording import Recording
from tilesplat.raster.cuda.source import source

from .allocations import card_with_buffers_apart
from .sanitizing import FOUND
from emulator.device import KernelError

LANES = 32


class Job(Struct):
    first: Pointer
    second: Pointer


def launch_fault(card, name):
    kernel = Kernel(source(Path(__file__).with_suffix(".cu")), name, LANES)
    card.empty(2 * LANES).zero_()  # a caching allocator would hand this out again, as written
    launch = Recording()
    launch(kernel, 1, Job(first=launch.empty(LANES), second=launch.empty(LANES)))
    card.prepare(launch.commands)([card.empty(launch.workspace_words, dtype=torch.int32)], [])


if __name__ == "__main__":
    name, tool = sys.argv[1:]
    card = card_with_buffers_apart(name)
    if name == "gpu":
        launch_fault(card, tool)
        torch.cuda.synchronize()
        sys.exit()
    try:
        launch_fault(card, "memcheck")
    except KernelError as error:
        print(error)
        sys.exit(FOUND)

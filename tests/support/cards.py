"""Where the CUDA kernels can run: under the emulator, and on a card if there is one."""

import pytest

from tilesplat.raster.cuda.loading import open_card, why_no_gpu

from emulator import build
from emulator.device import Emulator

NEEDS_EMULATOR = pytest.mark.skipif(not build.COMPILER, reason="the emulator needs GCC on Linux")
NEEDS_GPU = pytest.mark.skipif(bool(why_no_gpu()), reason=f"no GPU: {why_no_gpu()}")
CARDS = [pytest.param("emulator", marks=NEEDS_EMULATOR), pytest.param("gpu", marks=NEEDS_GPU)]
USABLE_CARDS = [card.values[0] for card in CARDS if not card.marks[0].args[0]]


def make_card(name, **emulation):
    return Emulator(**emulation) if name == "emulator" else open_card(0)

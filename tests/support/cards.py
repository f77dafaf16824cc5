"""Where the CUDA kernels can run: under the emulator, and on a card if there is one."""

from importlib import metadata

import pytest
import torch

from tilesplat.raster import backends
from tilesplat.raster.cuda import loading
from tilesplat.raster.cuda.loading import open_card, why_no_gpu

from emulator import build
from emulator.device import Emulator

# By each mark's name: why its tests are skipped here, or None. conftest.py skips them.
OBSTACLES = {
    "emulator": None if build.COMPILER else "the emulator needs GCC on Linux",
    "gpu": why_no_gpu() and f"no GPU: {why_no_gpu()}",
}
NEEDS_EMULATOR, NEEDS_GPU = pytest.mark.emulator, pytest.mark.gpu
CARDS = [pytest.param("emulator", marks=NEEDS_EMULATOR), pytest.param("gpu", marks=NEEDS_GPU)]
USABLE_CARDS = [name for name, obstacle in OBSTACLES.items() if not obstacle]
OLD_NVRTC = [
    file.locate()
    for package in metadata.distributions(name="nvidia-cuda-nvrtc-cu12")
    for file in package.files
    if file.name == "libnvrtc.so.12" and package.version.startswith("12.6.")
]


def make_card(name, **emulation):
    return Emulator(**emulation) if name == "emulator" else open_card(0)


def forget_cards():
    """What this process has found out about its cards, and their checks."""
    for function in vars(loading).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


def install_card(monkeypatch, card):
    """Makes it this machine's. Call `forget_cards` when the test ends."""
    forget_cards()
    monkeypatch.setattr(loading, "why_no_gpu", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "the emulator")
    monkeypatch.setattr(backends, "has_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(loading, "open_card", lambda index: card)

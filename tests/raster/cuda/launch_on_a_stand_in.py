"""Opens a card and launches a kernel, through the installed bindings and NVRTC, and no cuda-core.

The arguments are the stand-in for the driver, and the CUDA version that torch is to claim.
"""

import ctypes
import sys
from types import SimpleNamespace

import torch

ctypes.CDLL(sys.argv[1])
sys.modules["cuda.core"] = None
torch.version.cuda = sys.argv[2]
torch.cuda.get_device_properties = lambda _: SimpleNamespace(name="Test card", total_memory=1 << 30)
torch._C._cuda_getCurrentRawStream = lambda _: 0

from tilesplat.raster.cuda import catalogue, compiler, device, driver, loading  # noqa: E402

driver.Card.empty = lambda _, *shape: torch.empty(shape)
description = torch.zeros(64, dtype=torch.uint8)
with loading.open_card(0).launching() as launch:
    launch(catalogue.FOLD, 3, device.Struct(description))
print(f"NVRTC {compiler.compiler_version()}:", description.numpy().tobytes().rstrip(b"\0").decode())

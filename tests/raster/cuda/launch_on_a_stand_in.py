"""Opens a card, launches a kernel and reads back, through the installed bindings and NVRTC.

The arguments are the stand-in for the driver, and the CUDA version that torch is to claim.
"""

import ctypes
import sys
from types import SimpleNamespace

import torch

from tilesplat.raster.cuda import catalogue, compiler, device, loading
from tilesplat.splat.training import evidence

ctypes.CDLL(sys.argv[1])
sys.modules["cuda.core"] = None
torch.version.cuda = sys.argv[2]
torch.cuda.get_device_properties = lambda _: SimpleNamespace(name="Test card", total_memory=1 << 30)
torch._C._cuda_getCurrentRawStream = lambda _: 0
torch.empty = lambda shape, dtype, **where: torch.zeros(shape, dtype=dtype)  # all on the host
card, description = loading.open_card(0), torch.zeros(evidence.FLOATS)  # the largest read-back
with card.launching() as launch:
    launch(catalogue.FOLD, 3, device.Struct(description))
written = card.read_back(description, description.nbytes).wait()
print(f"NVRTC {compiler.compiler_version()}:", written.rstrip(b"\0").decode())

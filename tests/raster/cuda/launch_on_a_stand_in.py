"""Opens a card, launches and replays a kernel, through the installed bindings and NVRTC.

The arguments are the stand-in for the driver, and the CUDA version that torch is to claim.
"""

import ctypes
import sys
from types import SimpleNamespace

import torch

from tilesplat.raster.cuda import compiler, device, kernel_table, loading
from tilesplat.raster.cuda.arguments import Buffer
from tilesplat.raster.cuda.recording import Recording, layout_of

ctypes.CDLL(sys.argv[1])
sys.modules["cuda.core"] = None
torch.version.cuda = sys.argv[2]
facts = SimpleNamespace(name="Test card", total_memory=1 << 30, multi_processor_count=1)
torch.cuda.get_device_properties = lambda _: facts
torch._C._cuda_getCurrentRawStream = lambda _: 0
torch.empty = lambda *shape, dtype, **where: torch.zeros(*shape, dtype=dtype)  # all on the host
card, description = loading.open_card(0), torch.ones(device.MAX_READBACK_BYTES // 4)
card.compile_ahead([kernel_table.COLLECT, kernel_table.packed_kernel(0)])
with card.launching() as launch:
    launch(kernel_table.COLLECT, 12345, Buffer(memory=description))
launched = description.numpy().tobytes().partition(b"\0")[0]

recording = Recording()
memory = recording.tensor(layout_of(description))
recording.clear(memory)
recording(kernel_table.COLLECT, 3, Buffer(memory=memory))
recording.read_back(memory, description.nbytes)
replayed = card.prepare(recording.commands)([None, description], []).wait().rstrip(b"\0")
print(f"NVRTC {compiler.compiler_version()}: {launched.decode()}, {replayed.decode()}")

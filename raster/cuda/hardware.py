"""What NVIDIA's driver sees. It is asked directly, since any Python package may be at fault."""

import ctypes
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

_CAPABILITY_ATTRIBUTES = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
_STUB_LIBRARY, _NO_DEVICE = 34, 100  # of CUresult
_LISTING_SECONDS = 20  # nvidia-smi can hang on a card that has fallen off the bus


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]


class Driver(NamedTuple):
    cuda: tuple[int, int]  # the newest version that it runs
    gpus: list[Gpu]  # those that CUDA_VISIBLE_DEVICES leaves, in torch's order
    error: int = 0  # the CUresult with which it failed to start


def find_driver() -> Driver | None:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        library[function](ctypes.byref(answer), *arguments)
        return answer.value

    def gpu(device: int) -> Gpu:
        name = ctypes.create_string_buffer(256)
        library.cuDeviceGetName(name, len(name), device)
        major, minor = (ask("cuDeviceGetAttribute", a, device) for a in _CAPABILITY_ATTRIBUTES)
        return Gpu(name.value.decode(errors="replace"), (major, minor))

    status = library.cuInit(0)
    if status == _STUB_LIBRARY:  # a toolkit's, which is only for linking against
        return None
    cuda = divmod(ask("cuDriverGetVersion") // 10, 100)
    if status:
        return Driver(cuda, [], 0 if status == _NO_DEVICE else status)
    return Driver(cuda, [gpu(ask("cuDeviceGet", i)) for i in range(ask("cuDeviceGetCount"))])


def is_card_listed() -> bool:
    """Asks nvidia-smi, which needs no CUDA library, and takes no notice of CUDA_VISIBLE_DEVICES."""
    tool, visible = shutil.which("nvidia-smi"), os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    if not tool or not (visible[:1].isdecimal() or visible.startswith(("GPU-", "MIG-"))):
        return False
    try:
        listing = subprocess.run([tool, "-L"], capture_output=True, timeout=_LISTING_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listing.stdout.startswith(b"GPU ")

"""Compiles the emulator, and CUDA sources against it, with the host's GCC."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "emulator"
COMPILER = shutil.which("g++") if platform.system() == "Linux" else None
COMMON = ["-std=c++17", "-fPIC", "-fno-semantic-interposition", "-fno-plt"]
# Most variants take longer to compile than to run, so: little optimisation, and C's own math.h.
KERNEL = ["-O1", "-D_GLIBCXX_INCLUDE_NEXT_C_HEADERS", "-fno-strict-aliasing", "-fno-math-errno"]
KERNEL += ["-march=native", "-ffp-contract=fast", "-fexpensive-optimizations"]  # FMA, as on a card
CHECKS = ["-fsanitize=thread,bounds-strict,alignment,shift-exponent"]
CHECKS += ["--param=tsan-instrument-func-entry-exit=0"]


def _library(text, flags, linked=()):
    """Built once for each content of the source, the flags and the emulator."""
    own = b"".join(path.read_bytes() for path in sorted(HERE.glob("*.[hc]*")) if path.is_file())
    key = f"{text}{flags}{linked}{platform.node()}".encode() + own
    library = CACHE / f"{hashlib.sha256(key).hexdigest()[:24]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        unlinked, partial = (library.with_suffix(f".{os.getpid()}.{end}") for end in ("o", "so"))
        compile_command = [COMPILER, *COMMON, *flags, "-I", HERE, "-c", "-x", "c++", "-"]
        subprocess.run([*compile_command, "-o", unlinked], input=text, text=True, check=True)
        # Linked without the sanitizers' flags, so that the hooks in memory.cpp are the ones called.
        link_command = [COMPILER, "-shared", "-Wl,--no-undefined", unlinked, *linked]
        subprocess.run([*link_command, "-o", partial], check=True)
        unlinked.unlink()
        partial.replace(library)
    return library


@functools.cache
def _runtime_path():
    return _library('#include "scheduler.cpp"\n#include "memory.cpp"\n', ["-O2", "-Wall"])


@functools.cache
def runtime():
    library = ctypes.CDLL(str(_runtime_path()))
    library.emulator_launch.restype = ctypes.c_char_p
    return library


@functools.cache
def kernels(source, checked):
    text = source.text()
    names = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\(", text)
    exports = "".join(f"EXPORT_KERNEL({name})\n" for name in names)
    flags = KERNEL + CHECKS if checked else KERNEL
    return ctypes.CDLL(
        str(_library(f'#include "cuda.h"\n{text}{exports}', flags, [_runtime_path()]))
    )


def driver(cuda=13_000, capability=86, status=0, name="stand-in"):
    """Once it is loaded, it is what `name` finds, for as long as the process lives."""
    defines = [f"-DCUDA={cuda}", f"-DCAPABILITY={capability}", f"-DSTATUS={status}"]
    return _library('#include "driver.cpp"\n', defines, [f"-Wl,-soname,{name}", "-ldl"])

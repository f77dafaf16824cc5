"""The three native modules under ASan and UBSan, built beside the installed ones.

One instruction set is built, and runs whichever is asked for: a third of the work.
"""

import hashlib
import importlib.util
import os
import platform
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "build/fuzz/sanitized"
_AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi", "-mbmi2"]
SIMD_FLAGS = {
    "plain": [],
    "neon": [],
    "avx2": _AVX2,
    "avx512": [*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"],
}
COMMON = ["-std=c++17", "-O1", "-g1", "-fPIC", "-fvisibility=hidden", "-DNB_DOMAIN=tilesplat"]
COMMON += ["-fno-math-errno", "-fno-trapping-math"]
CHECKS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# ASan has these covered, and each makes the unrolled kernels much slower to compile.
CHECKS += ["-fno-sanitize=null,object-size,pointer-overflow,vptr"]
CHECKS += ["--param=asan-instrumentation-with-call-threshold=1000"]
OPTIONS = {
    "detect_leaks": 0,  # Python frees little at its end
    "allocator_may_return_null": 1,  # at the memory cap
    "quarantine_size_mb": 16,
    "malloc_context_size": 0,
    "malloc_fill_byte": 255,  # so what was never written reads as NaN, or as -1
    "max_malloc_fill_size": 1 << 18,
    "alloc_dealloc_mismatch": 0,  # of other people's libraries
    "new_delete_type_mismatch": 0,
}
_MODULES = re.compile(r"add_native_module\((\w+) (\S+)\s+SOURCES\s(.*?)KERNELS\s(.*?)\)", re.DOTALL)


def usual_simd():
    return "avx2" if platform.machine() == "x86_64" else "neon"


def enter(simd):
    """Starts this program again under ASan. From then on, imports find the sanitized modules."""
    modules = build(simd)
    if "libasan" not in os.environ.get("LD_PRELOAD", ""):
        options = ":".join(f"{name}={value}" for name, value in OPTIONS.items())
        environment = {"ASAN_OPTIONS": options, "UBSAN_OPTIONS": "print_stacktrace=1"}
        # Without libstdc++ from the start, ASan cannot follow C++ exceptions.
        environment["LD_PRELOAD"] = " ".join(map(_runtime, ("libasan.so", "libstdc++.so")))
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | environment)
    del os.environ["LD_PRELOAD"]  # compilers and node are not on trial
    sys.meta_path.insert(0, _Finder(modules))


def build(simd):
    """Each module's library, by its name. Only what has changed is compiled."""
    nanobind = Path(importlib.util.find_spec("nanobind").origin).parent
    includes = sysconfig.get_path("include"), nanobind / "include"
    bindings = [f"-I{folder}" for folder in (*includes, nanobind / "ext/robin_map/include")]
    processor = "-DTS_X86" if platform.machine() == "x86_64" else "-DTS_ARM"
    shared = [
        _object(nanobind / "src/nb_combined.cpp", [*bindings, "-O0", "-DNDEBUG"]),
        _object(ROOT / "raster/cpu/machine.cpp", [*CHECKS, processor]),
    ]
    vector = [*CHECKS, f"-DTS_ISA={simd}", f"-DTS_ISA_{simd}", *SIMD_FLAGS[simd]]
    glue = [*CHECKS, *bindings, f"-DTS_ONLY_ISA={simd}", "-include", f"{ROOT}/tests/fuzz/one_isa.h"]
    modules = {}
    for target, folder, sources, kernels in _MODULES.findall((ROOT / "CMakeLists.txt").read_text()):
        here = ROOT / folder
        objects = [_object(here / name, glue) for name in sources.split()]
        objects += [_object(here / name, vector) for name in kernels.split()]
        modules[f"tilesplat.{folder.replace('/', '.')}._native"] = library(target, shared + objects)
    return modules


def library(name, inputs):
    return _made(f"{name}.so", ["-shared", "-fPIC", *CHECKS, *map(str, inputs)], "")


def _object(source, flags):
    text = "".join(path.read_text() for path in sorted(_with_includes(source, set())))
    return _made(f"{source.stem}.o", [*COMMON, *flags, "-c", str(source)], text)


def _with_includes(path, found):
    if path.is_file() and path not in found:
        found.add(path)
        for name in re.findall(r'#\s*include "(.+)"', path.read_text()):
            _with_includes((path.parent / name).resolve(), found)
    return found


def _made(name, arguments, text):
    key = f"{arguments}{text}".replace(str(ROOT), "")
    result = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}-{name}"
    if not result.exists():
        print(f"Building {name}", file=sys.stderr, flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = result.with_suffix(f".{os.getpid()}")
        subprocess.run(["g++", *arguments, "-o", partial], check=True)
        partial.replace(result)
    return result


def _runtime(name):
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


class _Finder:
    def __init__(self, modules):
        self._modules = modules

    def find_spec(self, name, path=None, target=None):
        found = self._modules.get(name)
        return found and importlib.util.spec_from_file_location(name, found)

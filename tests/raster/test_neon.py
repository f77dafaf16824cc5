"""The NEON kernels, cross-compiled and emulated. On ARM, the other tests run them directly."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
COMPILER, EMULATOR = shutil.which("aarch64-linux-gnu-g++"), shutil.which("qemu-aarch64")
KERNELS = [
    *(f"raster/cpu/{name}.cpp" for name in ("project", "blend", "blend_backward", "collect")),
    *(f"raster/cpu/{name}.cpp" for name in ("packed", "exchange")),
    *(f"splat/backends/cpu/{name}.cpp" for name in ("project_adam", "loss", "surface")),
]
SOURCES = [f"raster/cpu/{name}.cpp" for name in ("machine", "bin", "sort", "frame")]


@pytest.mark.skipif(not (COMPILER and EMULATOR), reason="needs an ARM cross-compiler and QEMU")
def test_neon_kernels_agree_with_the_plain_ones(tmp_path):
    units = [(source, []) for source in [*SOURCES, "tests/raster/kernel_driver.cpp"]]
    for isa in "plain", "neon":
        units += [(source, [f"-DTS_ISA={isa}", f"-DTS_ISA_{isa}"]) for source in KERNELS]

    def compile_unit(number):
        source, flags = units[number]
        output = tmp_path / f"{number}.o"
        common = ["-std=c++17", "-O1", "-DTS_ARM", "-c", ROOT / source, "-o", output]
        subprocess.run([COMPILER, *flags, *common], check=True)
        return output

    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(compile_unit, range(len(units))))
    subprocess.run(
        [COMPILER, "-static", "-pthread", *objects, "-o", tmp_path / "driver"], check=True
    )
    result = subprocess.run([EMULATOR, tmp_path / "driver"], capture_output=True, text=True)
    assert result.stdout == "2 instruction sets agree\n"

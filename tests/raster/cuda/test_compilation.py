"""NVRTC needs no card, so these run everywhere that it installs."""

import subprocess
import sys
from pathlib import Path

import pytest

from tilesplat.codec import diagnosis
from tilesplat.raster.cuda.kernel_table import Techniques, frame_kernels
from tilesplat.raster.cuda.source import source

from support.cards import OLD_NVRTC

compiler = pytest.importorskip("tilesplat.raster.cuda.compiler")


def test_the_cache_is_keyed_by_headers_defines_and_architecture(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    header, kernel = tmp_path / "a.cuh", tmp_path / "a.cu"
    kernel.write_text('#include "a.cuh"\nextern "C" __global__ void k(int* p) { *p = A + TS_B; }')

    def entries_after(a, b, architecture):
        header.write_text(f"#pragma once\nconstexpr int A = {a};")
        assert compiler.compiled(source(kernel, b=b), architecture).startswith(b"\x7fELF")
        return sum(path.is_file() for path in (tmp_path / "cache").rglob("*"))

    builds = (1, 1, "sm_90"), (1, 1, "sm_90"), (2, 1, "sm_90"), (2, 2, "sm_90"), (2, 2, "sm_75")
    assert [entries_after(*build) for build in builds] == [1, 1, 2, 3, 4]


def test_a_cache_that_cannot_be_written_does_not_stop_compilation(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    (tmp_path / "a.cu").write_text('extern "C" __global__ void k() {}')
    assert compiler.compiled(source(tmp_path / "a.cu"), "sm_86").startswith(b"\x7fELF")


def test_a_cached_kernel_that_was_cut_short_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "a.cu").write_text('extern "C" __global__ void k() {}')
    whole = compiler.compiled(source(tmp_path / "a.cu"), "sm_86")
    (entry,) = filter(Path.is_file, (tmp_path / "cache").rglob("*"))
    entry.write_bytes(entry.read_bytes()[:-100])
    assert compiler.compiled(source(tmp_path / "a.cu"), "sm_86") == whole
    monkeypatch.setattr(compiler.nvrtc, "nvrtcCompileProgram", None)
    assert compiler.compiled(source(tmp_path / "a.cu"), "sm_86") == whole


@pytest.mark.skipif(not OLD_NVRTC, reason="needs nvidia-cuda-nvrtc-cu12")
def test_every_kernel_compiles_under_the_nvrtc_of_the_oldest_torch():
    """Importing such a torch loads its NVRTC."""
    program = (
        "import ctypes, sys; ctypes.CDLL(sys.argv.pop(1));"
        "from tilesplat.scripts.cli import main; main()"
    )
    command = [sys.executable, "-c", program, OLD_NVRTC[0], "doctor", "--compile", "sm_75"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "by NVRTC 12.6" in done.stdout
    assert all(f"| {kernel.name} " in done.stdout for kernel in diagnosis.shipped_kernels())


def test_spills_are_reported(tmp_path):
    (tmp_path / "a.cu").write_text(
        """
        extern "C" __global__ void __launch_bounds__(1024, 2) k(volatile float* p) {
          float held[100];
          for (int i = 0; i < 100; ++i) held[i] = p[i];
          for (int i = 0; i < 100; ++i) p[i] = held[99 - i];
        }""".replace("for (", '_Pragma("unroll") for (')
    )
    (used,) = compiler.resources(source(tmp_path / "a.cu"), "sm_90")
    assert used.registers == 32
    assert used.spilled_bytes > 0


def test_a_blend_of_hundreds_of_channels_loops_over_them():
    """Unrolled, it would take many minutes to compile, and spill each channel many times."""
    kernels = frame_kernels(Techniques(), 200)
    for kernel in kernels.blend_heads, kernels.blend_backward:
        assert all(
            used.spilled_bytes < 4 * 200 for used in compiler.resources(kernel.source, "sm_86")
        )


def test_doctor_fails_on_an_error_and_on_an_unknown_architecture(tilesplat, tmp_path, monkeypatch):
    unknown = tilesplat("doctor", "--compile", "sm_13")
    assert unknown.code == 2
    assert "sm_90" in unknown.err
    (tmp_path / "broken.cu").write_text("\n\nnot C++")
    monkeypatch.setattr(diagnosis, "shipped_sources", lambda: [source(tmp_path / "broken.cu")])
    broken = tilesplat("doctor", "--compile", "sm_90")
    assert broken.code == 1
    assert "broken.cu(3)" in broken.err

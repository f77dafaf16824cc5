"""NVRTC needs no card, so these run everywhere that it installs."""

import pytest

from tilesplat.raster.cuda.source import source
from tilesplat.scripts import diagnosis

compiler = pytest.importorskip("tilesplat.raster.cuda.compiler")


def test_the_cache_is_keyed_by_headers_defines_and_architecture(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    header, kernel = tmp_path / "a.cuh", tmp_path / "a.cu"
    kernel.write_text('#include "a.cuh"\nextern "C" __global__ void k(int* p) { *p = A + TS_B; }')

    def entries_after(a, b, architecture):
        header.write_text(f"#pragma once\nconstexpr int A = {a};")
        assert compiler.compiled(source(kernel, b=b), architecture).code.startswith(b"\x7fELF")
        return sum(path.is_file() for path in (tmp_path / "cache").rglob("*"))

    builds = (1, 1, "sm_90"), (1, 1, "sm_90"), (2, 1, "sm_90"), (2, 2, "sm_90"), (2, 2, "sm_75")
    assert [entries_after(*build) for build in builds] == [1, 1, 2, 3, 4]


def test_a_cache_that_cannot_be_written_does_not_stop_compilation(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    (tmp_path / "a.cu").write_text('extern "C" __global__ void k() {}')
    assert compiler.compiled(source(tmp_path / "a.cu"), "sm_86").code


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


def test_doctor_fails_on_an_error_and_on_an_unknown_architecture(tilesplat, tmp_path, monkeypatch):
    unknown = tilesplat("doctor", "--compile", "sm_13")
    assert unknown.code == 2
    assert "sm_90" in unknown.err
    (tmp_path / "broken.cu").write_text("\n\nnot C++")
    monkeypatch.setattr(diagnosis, "shipped_sources", lambda: [source(tmp_path / "broken.cu")])
    broken = tilesplat("doctor", "--compile", "sm_90")
    assert broken.code == 1
    assert "broken.cu(3)" in broken.err

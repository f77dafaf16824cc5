import json
import subprocess
import sys
from dataclasses import replace

import pytest

from tilesplat.codec import diagnosis
from tilesplat.raster.cpu.machine import instruction_sets
from tilesplat.raster.cuda.loading import why_no_gpu

from support.commands import BIN
from support.scenes import cpu_backend


@pytest.mark.parametrize(
    "command", ["tilesplat", "tilesplat bench", "train-scene", "encode-video", "mesh-scene"]
)
def test_help_imports_nothing_heavy(command):
    name, *arguments = command.split()
    run = [sys.executable, "-X", "importtime", BIN / name, *arguments, "--help"]
    result = subprocess.run(run, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "Usage" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "scipy", "PIL"}


def test_doctor_checks_every_instruction_set(tilesplat):
    result = tilesplat("doctor")
    assert result.code == 0
    assert all(f"cpu ({name})" in result.out for name in instruction_sets())


def test_doctor_fails_a_wrong_back_end(tilesplat, monkeypatch):
    def too_faint(splats, views, options):
        return cpu_backend()(replace(splats, opacities=0.98 * splats.opacities), views, options)

    monkeypatch.setattr(diagnosis, "rasterizers", lambda: {"faint": too_faint})
    result = tilesplat("doctor")
    assert result.code == 1
    assert "FAILED" in result.out


@pytest.mark.skipif(not why_no_gpu(), reason="with a GPU, bench profiles that instead")
@pytest.mark.usefixtures("forking")
def test_bench_prints_tables_and_writes_the_same_as_json(tilesplat, tiny_folder, tmp_path):
    path = tmp_path / "figures.json"
    result = tilesplat("bench", tiny_folder, "--time", 0.2, "--json", path)
    assert result.code == 0
    figures = json.loads(path.read_text())
    assert all(title in result.out for title in figures if title != "system")
    assert figures["Training"][0]["peak memory (MB)"] > 0
    pairs = {row["variant"]: row["pairs"] for row in figures["Techniques, on one thread"]}
    assert pairs["no culling"] > pairs["everything on"] > 0
    assert tilesplat("bench", tiny_folder, "--json", path).code == 2

"""What the owner of a card is told, for each package that may be missing or may clash."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from tilesplat.raster.backends import FallbackWarning, find_rasterizer
from tilesplat.raster.cuda import compiler, loading
from tilesplat.raster.records import BackendUnavailableError
from tilesplat.splat import InputError, Settings, Trainer
from tilesplat.splat.backends.registry import get_backend

from emulator import build
from support.cards import NEEDS_EMULATOR, OLD_NVRTC, forget_cards

pytestmark = [NEEDS_EMULATOR, pytest.mark.skipif(loading.has_driver(), reason="there is a GPU")]

PIP = f"{sys.executable} -m pip install --force-reinstall"
TORCH = f"{PIP} torch --index-url https://download.pytorch.org/whl/"


@pytest.fixture
def machine(monkeypatch):
    """Sets up a build of torch, whether it finds a card, and a driver."""

    def set_up(torch_cuda=None, available=False, hip=None, **driver):
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        if driver:
            library = str(build.driver(**driver))
            monkeypatch.setattr("tilesplat.raster.cuda.hardware.LIBRARY", library)

    compiler.version()  # before a torch of another CUDA is claimed, and its NVRTC is loaded
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    forget_cards()
    yield set_up
    forget_cards()


def refusal():
    with pytest.raises(InputError, match="--backend cpu") as refused:
        get_backend("auto", training=True)
    assert get_backend("cpu", training=True).name == "cpu"
    return str(refused.value)


@pytest.mark.parametrize(
    ("torch_cuda", "driver", "cause", "build"),
    [
        (None, {"cuda": 13_000}, "built without CUDA", "cu130"),
        (None, {"cuda": 12_040}, "built without CUDA", "cu126"),
        (None, {"cuda": 12_080, "capability": 120}, "built without CUDA", "cu128"),
        ("13.0", {"cuda": 12_040}, "needs a driver for CUDA 13", "cu126"),
    ],
)
def test_the_wrong_torch_stops_training_and_names_the_right_one(
    machine, torch_cuda, driver, cause, build
):
    machine(torch_cuda, **driver)
    assert cause in (said := refusal())
    assert f"\n  {TORCH}{build}\n" in said


def test_the_commands_and_python_stop_alike_and_drawing_goes_on(
    machine, tilesplat, tiny, tiny_folder, tmp_path
):
    machine(cuda=13_000)
    train = "train-scene", tiny_folder, "-o", tmp_path / "run", "--steps", "2"
    for more in [], ["--check"], ["--workers", "2"]:
        stopped = tilesplat(*train, *more)
        assert stopped.code == 2, more
        assert f"{TORCH}cu130\n" in stopped.err
    assert not (tmp_path / "run" / "scene.ply").exists()
    assert tilesplat(*train, "--backend", "cpu").code == 0
    doctor = tilesplat("doctor")
    assert doctor.code == 1
    assert f"{TORCH}cu130\n" in doctor.out
    with pytest.raises(InputError, match="cu130"):
        Trainer(tiny, Settings(steps=2))
    with pytest.warns(FallbackWarning, match="cu130"):
        assert get_backend().name == "cpu"


@pytest.mark.parametrize(
    ("driver", "visible", "cause"),
    [
        ({"cuda": 13_000, "capability": 61}, None, "too old"),
        ({"cuda": 11_080}, None, "update it"),
        ({"status": 803}, None, "CUDA error 803"),
        ({"cuda": 13_000}, "", "CUDA_VISIBLE_DEVICES is ''"),
    ],
)
def test_a_card_that_no_package_would_help_leaves_the_cpu_to_train(
    machine, monkeypatch, driver, visible, cause
):
    machine(**driver)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.warns(FallbackWarning, match=cause) as warned:
        assert get_backend("auto", training=True).name == "cpu"
    assert "pip" not in str(warned[0].message)


def test_a_card_that_torch_sees_and_nvrtc_has_dropped_is_too_old(machine):
    machine("13.0", available=True, capability=61)
    with pytest.warns(FallbackWarning, match="too old"):
        assert get_backend("auto", training=True).name == "cpu"


def test_rocm_is_not_told_to_install_cuda(machine):
    machine(hip="7.1", available=True)
    with pytest.warns(FallbackWarning, match="AMD cards") as warned:
        assert get_backend("auto", training=True).name == "cpu"
        find_rasterizer("auto", torch.device("cuda"))
    assert not any("install" in str(warning.message).lower() for warning in warned)


def test_a_listed_card_without_the_drivers_library_stops_training(machine, monkeypatch, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Test card (UUID: GPU-0)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert "libcuda.so.1 cannot be loaded" in refusal()


def test_missing_bindings_stop_training_and_a_users_own_loop(machine, monkeypatch):
    machine("12.8", available=True, cuda=12_080)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    for module in "compiler", "driver":
        monkeypatch.delitem(sys.modules, f"tilesplat.raster.cuda.{module}", raising=False)
        monkeypatch.delattr(f"tilesplat.raster.cuda.{module}", raising=False)
    assert f"{PIP} 'cuda-bindings==12.*'\n" in refusal()
    with pytest.raises(BackendUnavailableError, match="cuda-bindings==12"):
        find_rasterizer("auto", torch.device("cuda"))


def test_a_missing_nvrtc_stops_training(machine, monkeypatch):
    def missing():
        raise RuntimeError('Failure finding "libnvrtc.so"')

    machine("13.0", available=True, cuda=13_000)
    monkeypatch.setattr(compiler.nvrtc, "nvrtcGetSupportedArchs", missing)
    assert f"{PIP} 'nvidia-cuda-nvrtc==13.0.*'\n" in refusal()


def test_an_nvrtc_that_is_newer_than_the_driver_stops_training(machine):
    machine("12.6", available=True, cuda=12_060)
    assert f"{PIP} 'nvidia-cuda-nvrtc-cu12==12.6.*'\n" in refusal()


def test_a_card_that_is_newer_than_torch_stops_training(machine, monkeypatch):
    machine("12.6", available=True, cuda=12_080, capability=120)
    monkeypatch.setattr(compiler, "version", lambda: (12, 6))
    monkeypatch.setattr(compiler, "architectures", lambda: ["sm_86", "sm_90"])
    assert f"{TORCH}cu128\n" in refusal()


@pytest.mark.parametrize("bindings", ["12.9.4", "13.0.3", "13.4.1"])
def test_the_dependencies_admit_the_bindings_that_torch_brings_and_add_no_layer(bindings):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    wanted = {r.name: r.specifier for r in map(Requirement, project["dependencies"])}
    assert bindings in wanted["cuda-bindings"]
    assert "cuda-core" not in wanted  # each release refuses all but the latest bindings


@pytest.mark.parametrize(("torch_cuda", "driver"), [("13.0", 13_000), ("12.6", 12_060)])
def test_the_bindings_launch_and_replay_a_kernel_from_torchs_nvrtc_and_read_back(
    tmp_path, torch_cuda, driver
):
    if torch_cuda == "12.6" and not OLD_NVRTC:
        pytest.skip("needs nvidia-cuda-nvrtc-cu12")
    program = Path(__file__).with_name("launch_on_a_stand_in.py")
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, program, build.driver(driver, name="libcuda.so.1"), torch_cuda]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.endswith("collect 12345 256, collect 3 256\n"), done.stderr
    assert done.stdout.startswith(f"NVRTC {torch_cuda[:3]}")

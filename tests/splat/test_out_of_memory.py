"""Running out of memory is one kind of error, in whichever words it comes."""

import errno

import pytest
import torch

from tilesplat.codec import convert, write_scene
from tilesplat.splat.io.memory import memory_errors, runs_out_of_memory

from support.scene_files import cloud


def windows_error(number, text):
    error = OSError(errno.EINVAL, text)
    error.winerror = number
    return error


ENFORCE = "[enforce fail at alloc_cpu.cpp:121] data. DefaultCPUAllocator: "
ON_HOST = [
    RuntimeError(ENFORCE + "not enough memory: you tried to allocate 85684224 bytes."),
    RuntimeError(ENFORCE + "can't allocate memory: you tried to allocate 8 bytes. Error code 12"),
    RuntimeError("std::bad_alloc"),
    RuntimeError("bad allocation"),
    OSError(errno.ENOMEM, "Nicht genügend Hauptspeicher verfügbar"),
    OSError("out of memory when reading image file"),
    windows_error(1455, "Die Auslagerungsdatei ist zu klein, um diesen Vorgang durchzuführen"),
    ImportError("DLL load failed while importing _flapack: The paging file is too small for this"),
]
ON_GPU = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 36.00 MiB"),
    torch.AcceleratorError("CUDA error: out of memory\nSearch for `cudaErrorMemoryAllocation'"),
    RuntimeError("CUDA driver error: out of memory"),
    RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("NCCL error: unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'"),
    RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB"),
]
OTHERS = [
    RuntimeError("CUDA error: an illegal memory access was encountered"),
    OSError(errno.ENOENT, "No such file or directory", "out of memory.ply"),
    windows_error(112, "There is not enough space on the disk"),
    ImportError("No module named 'open3d'"),
]


def raising(error):
    def work(*_, **__):
        raise error

    return work


@pytest.mark.parametrize("error", ON_HOST + ON_GPU, ids=lambda error: ascii(str(error)[-30:]))
def test_each_wording_is_recognised(error):
    with pytest.raises(MemoryError) as caught, memory_errors():
        raise error
    assert ("GPU" in str(caught.value)) == (error in ON_GPU)


def test_this_system_s_own_wording_is_recognised():
    assert runs_out_of_memory(lambda: torch.empty(1 << 60, dtype=torch.uint8))


@pytest.mark.parametrize("error", OTHERS, ids=lambda error: str(error)[-30:])
def test_other_errors_pass_through(error):
    with pytest.raises(type(error)):
        runs_out_of_memory(raising(error))


@pytest.mark.parametrize("error", [ON_HOST[0], ON_HOST[6], ON_GPU[0]], ids=["torch", "os", "gpu"])
def test_a_command_says_so_wherever_it_happens(tilesplat, monkeypatch, tmp_path, error):
    monkeypatch.setattr(convert, "find_scene", raising(error))
    write_scene(tmp_path / "a.ply", cloud(5, 0))
    result = tilesplat("convert-scene", tmp_path / "a.ply", tmp_path / "b.ply")
    assert result.code == 1 and result.err.startswith("error: out of memory")

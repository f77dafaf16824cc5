"""The emulator must fail the bugs that hardware may forgive."""

from dataclasses import replace
from typing import Annotated

import pytest
import torch

from tilesplat.raster.backends import NativeRasterizer
from tilesplat.raster.cuda.arguments import Floats, Pointer, Struct, Unsigned
from tilesplat.raster.cuda.device import Kernel
from tilesplat.raster.cuda.kernels import CudaKernels
from tilesplat.raster.cuda.source import source
from tilesplat.raster.selfcheck import self_check

from emulator.device import Emulator, KernelError
from support.cards import NEEDS_EMULATOR

pytestmark = NEEDS_EMULATOR


class Job(Struct):
    out: Pointer


def run(folder, body, blocks=1):
    (folder / "k.cu").write_text(
        "namespace tilesplat { struct Job { int* out; };\n"
        'extern "C" __global__ void k(const Job job) {\n'
        f"__shared__ int shared[64]; const int t = threadIdx.x; int* out = job.out;\n{body}\n}}}}"
    )
    out = torch.zeros(256, dtype=torch.int32)
    Emulator().launch(Kernel(source(folder / "k.cu"), "k", 64), blocks, Job(out=out[:128]))
    return out.tolist()


def test_a_correct_kernel_gets_what_cuda_promises(tmp_path):
    out = run(
        tmp_path,
        """shared[t] = t; __syncthreads();
        out[t] = __shfl_xor_sync(~0u, shared[63 - t], 1) + 100 * __shfl_up_sync(~0u, t, 2);
        if (t < 4) out[64 + t] = __ballot_sync(0xf, t % 2);""",
    )
    assert out[:64] == [63 - (t ^ 1) + 100 * (t - 2 if t % 32 >= 2 else t) for t in range(64)]
    assert out[64:68] == [0b1010] * 4


def test_blocks_and_threads_run_in_shuffled_order(tmp_path):
    out = run(tmp_path, "if (t < 8) out[1 + atomicAdd(out, 1)] = 8 * blockIdx.x + t;", blocks=8)[
        1:65
    ]
    assert sorted(out) == list(range(64))
    assert out[:8] != sorted(out[:8])
    assert [i // 8 for i in out] != sorted(i // 8 for i in out)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("shared[t] = 0; __syncthreads(); shared[t] = t; out[t] = shared[63 - t];", "barrier"),
        ("shared[t] = t; __syncthreads(); out[t] = shared[63 - t]; shared[t] = 0;", "barrier"),
        ("shared[t] = t; __shfl_sync(~0u, t, 0); out[t] = shared[t ^ 1];", "barrier"),
        ("shared[t] = t; __syncthreads(); atomicAdd(shared, 1); out[t] = shared[0];", "barrier"),
        ("((short*)shared)[t] = 1; out[t] = ((short*)shared)[t ^ 1];", "barrier|unwritten"),
        ("((short*)shared)[t] = 1; __syncthreads(); shared[t / 2] = t;", "barrier"),
        ("if (t < 40) __syncthreads();", "divergent barrier"),
        ("if (t < 32) __syncthreads();\nelse __syncthreads();", "divergent barrier"),
        ("if (t % 32 < 16) out[t] = __shfl_sync(~0u, t, 0);", "has exited"),
        ("if (t % 32 < 16) out[t] = __shfl_sync(~0u, t, 0); __syncthreads();", "not every lane"),
        ("out[t] = __shfl_sync(0xffff, t, 0);", "leaves out the caller"),
        ("if (t < 16) out[t] = __shfl_xor_sync(0xffff, t, 16);", "leaves out the source"),
        ("if (t < 63) shared[t] = t; __syncthreads(); out[t] = shared[t];", "unwritten shared"),
        ("out[t + 65] = 1;", "out-of-bounds write"),
        ("out[t] = out[t - 1];", "out-of-bounds read"),
        ("shared[t + 1] = 1;", "out-of-bounds index"),
        ("*reinterpret_cast<float4*>(out + t) = make_float4(0, 0, 0, 0);", "misaligned"),
    ],
)
def test_a_bug_is_caught(tmp_path, body, message):
    with pytest.raises(KernelError, match=message):
        run(tmp_path, body)


@pytest.mark.parametrize(
    ("name", "correct", "broken", "message"),
    [
        (
            "blend_heads",
            "own;\n    __syncwarp();",
            "own;",
            "barrier|unwritten",
        ),
        ("sort_runs", "__syncthreads();\n    if (!scan", "if (!scan", "barrier"),
        ("project", "if (i < in.projected.padded) in", "in", "out-of-bounds write"),
    ],
)
def test_a_bug_planted_in_a_shipped_kernel_is_caught(tmp_path, name, correct, broken, message):
    class Planting(Emulator):
        def launch(self, kernel, blocks, job):
            if kernel.name == name:
                text = kernel.source.text()
                assert correct in text
                (tmp_path / "k.cu").write_text(text.replace(correct, broken))
                kernel = replace(kernel, source=source(tmp_path / "k.cu"))
            super().launch(kernel, blocks, job)

    with pytest.raises(KernelError, match=message):
        self_check(NativeRasterizer(CudaKernels(Planting())))


class Inner(Struct):
    count: int
    scale: float


class Declared(Struct):
    width: int
    height: Unsigned
    inner: Inner
    color: Annotated[Floats, 3]
    lens: Annotated[Floats, ("fx", "fy")]
    out: Pointer


DECLARATION = """
struct Inner { int count; float scale; };
struct Job { int width; unsigned height; Inner inner; float color[3]; float fx, fy; float* out; };
"""
FIELDS = {
    "width": -1,
    "height": 2**31,
    "inner": Inner(count=3, scale=4),
    "color": (5, 6, 7),
    "lens": (8, 9),
}


def launch_declared(folder, declaration):
    (folder / "k.cu").write_text(
        f"namespace tilesplat {{ {declaration}"
        'extern "C" __global__ void k(const Job j) { const float all[] = {float(j.width),'
        " float(j.height), float(j.inner.count), float(j.inner.scale), float(j.color[2]), j.fy};"
        " for (int i = 0; i < 6; ++i) j.out[i] = all[i]; } }"
    )
    out = torch.zeros(6)
    Emulator().launch(Kernel(source(folder / "k.cu"), "k", 32), 1, Declared(**FIELDS, out=out))
    return out.tolist()


def test_a_kernel_reads_each_field_as_it_was_given(tmp_path):
    assert launch_declared(tmp_path, DECLARATION) == [-1, 2**31, 3, 4, 7, 9]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("int count; float scale;", "float scale; int count;", "inner.count differs"),
        ("fx, fy", "fy, fx", "fx differs"),
        ("int width", "float width", "width differs"),
        ("unsigned height", "int height", "height differs"),
        ("float color", "int color", "color differs"),
        ("float* out;", "float* out; int more;", "the size differs"),
        ("fx, fy", "focal, fy", "fx"),
    ],
)
def test_a_struct_that_differs_from_its_declaration_is_caught(tmp_path, right, wrong, message):
    with pytest.raises(KernelError, match=message):
        launch_declared(tmp_path, DECLARATION.replace(right, wrong))


@pytest.mark.parametrize(
    "wrong",
    [{"width": 1.0}, {"height": -1}, {"inner": 3}, {"color": (1, 2)}, {"out": 0}, {"depth": 1}],
    ids=str,
)
def test_a_field_of_another_type_or_name_is_refused_by_name(wrong):
    with pytest.raises(TypeError, match=f"Declared.*{next(iter(wrong))}"):
        Declared(**FIELDS | {"out": None} | wrong)

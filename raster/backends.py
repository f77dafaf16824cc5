"""The back ends by name, and the one typed call that draws with them."""

from functools import partial

from torch import Tensor

from .cpu.kernels import CpuKernels
from .cpu.machine import instruction_sets, make_machine
from .native import NativeProjection
from .records import Backend, Options, Picture, Splats, Views
from .reference import ReferenceProjection

BACKEND_NAMES = ("auto", "cpu", "reference")


def find_backend(name: str) -> Backend:
    if name not in BACKEND_NAMES:
        raise ValueError(f"there is no back end {name!r}; choose from {', '.join(BACKEND_NAMES)}")
    return ReferenceProjection if name == "reference" else partial(NativeProjection, CpuKernels())


def runnable_backends() -> dict[str, Backend]:
    """Every variant of the native code that this machine can run, by a label."""
    kernels = {f"cpu ({simd})": CpuKernels(make_machine(simd)) for simd in instruction_sets()}
    return {label: partial(NativeProjection, each) for label, each in kernels.items()}


def render(
    splats: Splats, views: Views, options: Options, backgrounds: Tensor, backend: Backend
) -> Picture:
    """`backgrounds` is [C, D], with the depth channel if there is one."""
    projection = backend(splats, views, options)
    return projection.blend(projection.means2d, backgrounds, None)

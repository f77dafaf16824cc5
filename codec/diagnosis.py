"""What `tilesplat doctor` checks: the back ends, and every CUDA kernel. It is in this folder
because the video codec has kernels too."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..raster.backends import NativeRasterizer, find_rasterizer
from ..raster.cpu.kernels import CpuKernels
from ..raster.cpu.machine import instruction_sets, make_machine, usable_cores
from ..raster.cuda.checks import RASTER_CHECKS
from ..raster.cuda.device import Kernel
from ..raster.cuda.kernel_table import usual_kernels
from ..raster.cuda.loading import load_card
from ..raster.cuda.requirements import load_compiler
from ..raster.cuda.source import Source
from ..raster.records import BackendUnavailableError, NoUsableGpuError, Rasterizer, SelfCheckError
from ..raster.selfcheck import self_check
from ..splat.backends.cuda.checks import TRAINING_CHECKS
from ..splat.backends.cuda.kernel_table import training_kernels
from ..splat.errors import InputError, argument
from .video.cuda import VIDEO_KERNELS
from .video.devices import VIDEO_CHECKS

Row = dict[str, object]

ALL_CHECKS = RASTER_CHECKS | TRAINING_CHECKS | VIDEO_CHECKS


def check_backends() -> tuple[list[Row], list[str]]:
    """Compares each with the reference. Returns a row for each, and remedies for a broken card."""
    rows: list[Row] = []
    remedies: list[str] = []
    for name, rasterizer in rasterizers().items():
        try:
            rows.append({"back end": name, **_against_reference(find_rasterizer(rasterizer))})
        except BackendUnavailableError as error:
            broken = name == "cuda" and not isinstance(error, NoUsableGpuError)
            verdict = f"{'FAILED' if broken else 'not available'}: {error.reason}"
            rows.append({"back end": name, "check": verdict})
            remedies += [error.remedy] if broken and error.remedy else []
    return rows, remedies


def rasterizers() -> dict[str, Rasterizer | str]:
    """Returns the CPU's for each instruction set, and the names of those that may not load."""
    on_cpu = {
        f"cpu ({simd})": NativeRasterizer(CpuKernels(make_machine(simd)))
        for simd in instruction_sets()
    }
    return {**on_cpu, "cuda": "cuda", "gsplat": "gsplat"}


def _against_reference(backend: Rasterizer) -> Row:
    check = self_check(backend)
    return {
        "picture (dB)": check.psnr,
        "gradient error": f"{check.worst_gradient_error:.1e}",
        "check": "ok" if check.passed else "FAILED",
    }


def check_families() -> list[Row]:
    """Returns a row for each family's name, with its first failure, or none if no card opens."""
    try:
        card = load_card(None, ALL_CHECKS)
    except BackendUnavailableError:
        return []
    verdicts: dict[str, str] = {}
    for family in dict.fromkeys(kernel.family for kernel in shipped_kernels()):
        if verdicts.get(family.name, "ok") == "ok":
            failure = card.failure_of(family)
            verdicts[family.name] = f"FAILED: {failure}" if failure else "ok"
    return [{"kernels of": name, "check": verdict} for name, verdict in verdicts.items()]


def shipped_kernels() -> list[Kernel]:
    return [*usual_kernels(), *training_kernels(), *VIDEO_KERNELS]


def shipped_sources() -> list[Source]:
    return list(dict.fromkeys(kernel.source for kernel in shipped_kernels()))


def compile_kernels(architectures: list[str]) -> Iterator[tuple[str, list[Row]]]:
    """Yields a title and the resources of every kernel, for each architecture. It needs no card,
    and raises SelfCheckError if a kernel does not compile."""
    if sys.platform == "darwin":
        raise InputError(
            argument("compile"), "there is no NVRTC for macOS.", "Use Linux or Windows."
        )
    try:
        _, known = load_compiler()
    except BackendUnavailableError as error:
        raise InputError(argument("compile"), f"{error.reason}.", str(error.remedy)) from error
    from ..raster.cuda import compiler  # it needs what has just been found

    version, sources = compiler.compiler_version(), shipped_sources()
    for architecture in architectures:
        if architecture not in known:
            cause = f"NVRTC {version} knows no architecture {architecture!r}."
            raise InputError(argument("compile"), cause, f"Choose from {', '.join(known)}.")
    for architecture in architectures:
        resources = partial(compiler.resources, architecture=architecture)
        try:
            with ThreadPoolExecutor(usable_cores()) as pool:
                found = list(pool.map(resources, sources))
        except compiler.CompileError as error:
            reason = f"the kernels do not compile for {architecture}:\n{error}"
            raise SelfCheckError("cuda", reason) from error
        rows: list[Row] = [
            {
                "kernel": used.kernel,
                "variant": _variant(source),
                "registers": used.registers,
                "shared bytes": used.shared_bytes,
                "stack bytes": used.stack_bytes,
                "spilled bytes": used.spilled_bytes,
            }
            for source, kernels in zip(sources, found, strict=True)
            for used in kernels
        ]
        yield f"Compiled for {architecture} by NVRTC {version}", rows


def _variant(source: Source) -> str:
    defines = dict(source.defines)
    if (degree := defines.get("TS_SH_DEGREE")) is not None:
        return "no SH" if degree < 0 else f"SH degree {degree}"
    if "TS_CHANNELS" not in defines:
        extras = {"surfaces": "TS_SURFACE", "depth": "TS_DEPTH"}
        return ", ".join(label for label, define in extras.items() if defines.get(define))
    return f"channels: {defines['TS_CHANNELS']}" + ", clipped" * defines["TS_CLIPPED"]

"""What this machine can run, and whether the CUDA kernels compile. Each check prints its table."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..codec.video.cuda import VIDEO_KERNELS
from ..codec.video.devices import VIDEO_CHECKS
from ..raster.backends import NativeRasterizer, find_rasterizer
from ..raster.cpu.kernels import CpuKernels
from ..raster.cpu.machine import instruction_sets, make_machine, usable_cores
from ..raster.cuda.checks import RASTER_CHECKS
from ..raster.cuda.device import Kernel
from ..raster.cuda.kernel_table import usual_kernels
from ..raster.cuda.loading import load_card
from ..raster.cuda.requirements import load_compiler
from ..raster.cuda.source import Source
from ..raster.records import BackendUnavailableError, NoUsableGpuError, Rasterizer
from ..raster.selfcheck import MAX_GRADIENT_ERROR, MIN_PSNR, self_check
from ..splat.backends.cuda.checks import TRAINING_CHECKS
from ..splat.backends.cuda.kernel_table import training_kernels
from ..splat.errors import InputError
from .console.progress import say
from .console.tables import Row, print_facts, print_table
from .system import check_environment, describe_system

ALL_CHECKS = RASTER_CHECKS | TRAINING_CHECKS | VIDEO_CHECKS


def check_backends() -> bool:
    check_environment()
    print_facts(describe_system())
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
    limits = f"at least {MIN_PSNR:.0f} dB, gradients within {MAX_GRADIENT_ERROR:g}"
    print_table(f"Against the float64 back end `reference` ({limits})", rows)
    if families := _check_families():
        print_table("The card's kernels, against the CPU's", families)
    passed = not any(str(row["check"]).startswith("FAILED") for row in rows + families)
    if not passed:
        choose = (
            "Choose one that passed with --backend or TILESPLAT_SIMD, and report this as a bug."
        )
        print("\n" + "\n".join(remedies or [choose]))
    return passed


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


def _check_families() -> list[Row]:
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


def compile_kernels(architectures: list[str]) -> bool:
    if sys.platform == "darwin":
        raise InputError("--compile", "there is no NVRTC for macOS.", "Use Linux or Windows.")
    try:
        _, known = load_compiler()
    except BackendUnavailableError as error:
        raise InputError("--compile", f"{error.reason}.", str(error.remedy)) from error
    from ..raster.cuda import compiler  # it needs what has just been found

    version = compiler.compiler_version()
    for architecture in architectures:
        if architecture not in known:
            cause = f"NVRTC {version} knows no architecture {architecture!r}."
            raise InputError("--compile", cause, f"Choose from {', '.join(known)}.")
    sources = shipped_sources()
    for architecture in architectures:
        try:
            with ThreadPoolExecutor(usable_cores()) as pool:
                found = list(
                    pool.map(partial(compiler.resources, architecture=architecture), sources)
                )
        except compiler.CompileError as error:
            say(f"error: the kernels do not compile for {architecture}:\n{error}")
            return False
        rows = [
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
        print_table(f"Compiled for {architecture} by NVRTC {version}", rows)
    return True


def _variant(source: Source) -> str:
    defines = dict(source.defines)
    if (degree := defines.get("TS_SH_DEGREE")) is not None:
        return "no SH" if degree < 0 else f"SH degree {degree}"
    if "TS_CHANNELS" not in defines:
        extras = {"surfaces": "TS_SURFACE", "depth": "TS_DEPTH"}
        return ", ".join(label for label, define in extras.items() if defines.get(define))
    return f"channels: {defines['TS_CHANNELS']}" + ", clipped" * defines["TS_CLIPPED"]

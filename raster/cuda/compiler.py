# pyright: reportMissingImports=false, reportAttributeAccessIssue=false
"""NVRTC, through cuda-bindings. It needs neither a card nor a toolkit."""

import re
from dataclasses import dataclass
from typing import Any

from cuda.bindings import nvrtc

from .cache import cached
from .source import Source

_OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    # Division and roots to 2 ulp, and denormals flushed as on the CPU. No other fast maths.
    *("--ftz=true", "--prec-div=false", "--prec-sqrt=false"),
)
_FIRST_WITH_A_CACHE = 12, 9  # of its own. Earlier versions refuse the option that turns it off.


class CompileError(RuntimeError):
    pass


@dataclass(frozen=True)
class Resources:
    """The registers and memory that one compiled kernel takes."""

    kernel: str
    registers: int
    shared_bytes: int
    stack_bytes: int
    spilled_bytes: int


def version() -> tuple[int, int]:
    major, minor = _checked(nvrtc.nvrtcVersion())
    return major, minor


def compiler_version() -> str:
    return "{}.{}".format(*version())


def architectures() -> list[str]:
    return [f"sm_{number}" for number in _checked(nvrtc.nvrtcGetSupportedArchs())[0]]


def compiled(source: Source, architecture: str) -> bytes:
    """Returns a cubin. The cache is keyed by the text, the options and NVRTC's version."""
    text = source.text()
    key = repr((text, architecture, _OPTIONS, version()))
    return cached(key, lambda: compile_text(text, architecture)[0])


def resources(source: Source, architecture: str) -> list[Resources]:
    """Compiles afresh, for the assembler's report."""
    _, log = compile_text(source.text(), architecture, "--ptxas-options=-v")
    reports = re.split(r"Compiling entry function '(\w+)'", log)[1:]

    def number(before: str, report: str) -> int:
        found = re.search(rf"(\d+) {before}", report)
        if not found and "smem" not in before:
            raise CompileError(f"the assembler's report has no {before}:\n{report}")
        return int(found[1]) if found else 0

    figures = "registers", "bytes smem", "bytes stack frame", "bytes spill stores"
    return [
        Resources(name, *(number(figure, report) for figure in figures))
        for name, report in zip(reports[::2], reports[1::2], strict=True)
    ]


def compile_text(text: str, architecture: str, *more: str) -> tuple[bytes, str]:
    """Returns the cubin and the log, without using the cache."""
    options = [f"--gpu-architecture={architecture}", *_OPTIONS, *more]
    if version() >= _FIRST_WITH_A_CACHE:
        options.append("--no-cache")
    (program,) = _checked(nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        log = log.rstrip(b"\0").decode(errors="replace").strip()
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(f"NVRTC {compiler_version()} failed with {status.name}:\n{log}")
        return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(*_checked(get_size(program)))
    _checked(get(program, buffer))
    return bytes(buffer)


def _checked(result: tuple[Any, ...]) -> list[Any]:
    status, *values = result
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise CompileError(f"NVRTC failed with {status.name}")
    return values

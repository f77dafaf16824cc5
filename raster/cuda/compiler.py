# pyright: reportMissingImports=false, reportAttributeAccessIssue=false
"""NVRTC, through cuda-bindings. It needs neither a card nor a toolkit."""

import hashlib
import os
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from .source import Source

_OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    # Division and roots to 2 ulp, and denormals flushed as on the CPU. No other fast maths.
    *("--ftz=true", "--prec-div=false", "--prec-sqrt=false"),
)
_FIRST_WITH_A_CACHE = 12, 9  # of its own. Earlier versions refuse the option that turns it off.
_DIGEST_BYTES = hashlib.sha256().digest_size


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
    return _cached(key, lambda: compile_text(text, architecture)[0])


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


def _cached(key: str, make: Callable[[], bytes]) -> bytes:
    """A cache that cannot be used only costs time. Each file starts with a digest of the rest,
    since the driver would read past a short cubin."""
    try:
        path = _folder() / hashlib.sha256(key.encode()).hexdigest()
    except RuntimeError:  # an account with no home folder
        return make()
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            return stored[_DIGEST_BYTES:]
    made, partial = make(), path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            partial.write_bytes(hashlib.sha256(made).digest() + made)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return made


def _folder() -> Path:
    named = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(named or Path.home() / ".cache", "tilesplat", "kernels")

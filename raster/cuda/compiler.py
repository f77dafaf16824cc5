# pyright: reportMissingImports=false, reportAttributeAccessIssue=false
"""NVRTC, through cuda-core. It needs neither a card nor a toolkit."""

import io
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cuda.bindings import nvrtc
from cuda.core import Program, ProgramOptions
from cuda.core.utils import FileStreamProgramCache

from .source import Source


@dataclass(frozen=True)
class Resources:
    """What one compiled kernel takes."""

    kernel: str
    registers: int
    shared_bytes: int
    stack_bytes: int
    spilled_bytes: int


def compiler_version() -> str:
    return "{}.{}".format(*nvrtc.nvrtcVersion()[1:])


def architectures() -> list[str]:
    return [f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1]]


def compiled(source: Source, architecture: str) -> Any:
    """A cuda-core ObjectCode. Its cache is keyed by the text, the options and NVRTC's version."""
    program = _program(source, architecture)
    with suppress(OSError):  # a read-only home folder only costs time
        return program.compile("cubin", cache=FileStreamProgramCache())
    return program.compile("cubin")


def resources(source: Source, architecture: str) -> list[Resources]:
    """Compiles afresh, for the assembler's report."""
    log = io.StringIO()
    _program(source, architecture, ptxas_options="-v", no_cache=True).compile("cubin", logs=log)
    reports = re.split(r"Compiling entry function '(\w+)'", log.getvalue())[1:]

    def number(before: str, report: str) -> int:
        found = re.search(rf"(\d+) {before}", report)
        if not found and "smem" not in before:
            raise RuntimeError(f"the assembler's report has no {before}:\n{report}")
        return int(found[1]) if found else 0

    figures = "registers", "bytes smem", "bytes stack frame", "bytes spill stores"
    return [
        Resources(name, *(number(figure, report) for figure in figures))
        for name, report in zip(reports[::2], reports[1::2], strict=True)
    ]


def _program(source: Source, architecture: str, **more: Any) -> Any:
    # Division and roots to 2 ulp, and denormals flushed as on the CPU. No other fast maths.
    options = ProgramOptions(
        name=source.path.name,
        arch=architecture,
        std="c++17",
        device_as_default_execution_space=True,
        ftz=True,
        prec_div=False,
        prec_sqrt=False,
        **more,
    )
    return Program(source.text(), "c++", options)

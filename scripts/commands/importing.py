"""Importing a command's work, which brings torch with it, in as little time as can be."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def quickly() -> Iterator[None]:
    """Importing torch makes a great many objects and no garbage, and the collector would walk them
    again and again. A caller that has torch already keeps its collector as it is."""
    if "torch" in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def prepare_process() -> None:
    """Imports torch, checks the environment variables, and leaves the cores to the kernels."""
    with quickly():
        import torch

        from ..system import check_environment

    check_environment()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need


def given(**flags: Any) -> dict[str, Any]:
    """Returns the flags that were given, so that the library's defaults apply to the others."""
    return {name: value for name, value in flags.items() if value is not None}

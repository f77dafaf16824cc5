"""What every command does before its call."""

import gc
import sys
from importlib import import_module
from typing import Any


def prepare_process(*modules: str) -> None:
    """Imports torch and these modules of tilesplat, checks the environment variables, and leaves
    the cores to the kernels."""
    is_first = "torch" not in sys.modules  # a caller that has torch keeps its collector as it is
    if is_first:
        gc.disable()  # the imports make a great many objects and no garbage
    import torch

    from ..system import check_environment

    try:
        check_environment()
        for module in modules:
            import_module(f"...{module}", __package__)
    finally:
        if is_first:
            gc.freeze()
            gc.enable()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need


def given(**flags: Any) -> dict[str, Any]:
    """Returns the flags that were given, so that the library's defaults apply to the others."""
    return {name: value for name, value in flags.items() if value is not None}

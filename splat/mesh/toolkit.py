"""Open3D, which is an optional dependency."""

import importlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import InputError

_SYSTEM_PACKAGES = "libegl1 libgl1 libx11-6 libusb-1.0-0 libudev1 libidn2-0"


def load_open3d() -> Any:
    try:
        open3d = importlib.import_module("open3d")
    except (ImportError, OSError) as error:
        if library := re.search(r"[\w.+-]+\.so[.\d]*(?=: cannot open)", str(error)):
            cause = f"it is installed, but the system library {library[0]} is missing."
            remedy = f"Install it. On Debian and Ubuntu: apt-get install {_SYSTEM_PACKAGES}"
        elif isinstance(error, ModuleNotFoundError) and error.name == "open3d":
            cause = "meshing needs it, and it is not installed."
            remedy = "Install tilesplat with its extra `mesh`: pip install '.[mesh]'"
        else:
            cause = f"it is installed, but does not load: {str(error).splitlines()[0]}."
            remedy = "Install it again, with tilesplat's extra `mesh`: pip install '.[mesh]'"
        raise InputError("Open3D", cause, remedy) from error
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    return open3d


@contextmanager
def open3d_memory_errors() -> Iterator[None]:
    """Turns its way of saying it into MemoryError."""
    try:
        yield
    except RuntimeError as error:
        if "malloc failed" not in str(error):
            raise
        raise MemoryError from error

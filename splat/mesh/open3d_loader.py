"""Importing Open3D, which is optional, with a remedy for each way in which that can fail."""

import importlib
import platform
import re
import sys
from typing import Any

from ..errors import InputError

_SYSTEM_PACKAGES = "libegl1 libgl1 libx11-6 libusb-1.0-0 libudev1 libidn2-0 libgomp1"
_INSTALL = "Install tilesplat with its extra `mesh`: pip install '.[mesh]'"
_NEWEST_GLIBC = 2, 35  # that Open3D 0.20 needs
_OLDER_WHEELS = {(3, 11): (2, 27), (3, 12): (2, 31)}  # Python to glibc: 0.18 and 0.19, on x86-64


def load_open3d() -> Any:
    try:
        open3d = importlib.import_module("open3d")
    except (ImportError, OSError) as error:
        if library := re.search(r"[\w.+-]+\.so[.\d]*(?=: cannot open)", str(error)):
            cause = f"it is installed, but the system library {library[0]} is missing."
            remedy = f"Install it. On Debian and Ubuntu: apt-get install {_SYSTEM_PACKAGES}"
        elif isinstance(error, ModuleNotFoundError) and error.name == "open3d":
            cause = "meshing needs it, and it is not installed."
            remedy = _how_to_install()
        else:
            cause = f"it is installed, but does not load: {str(error).splitlines()[0]}."
            remedy = f"Remove it, with pip uninstall open3d open3d-cpu. {_how_to_install()}"
        raise InputError("Open3D", cause, remedy) from error
    open3d.utility.set_verbosity_level(open3d.utility.VerbosityLevel.Error)
    return open3d


def _how_to_install() -> str:
    """Open3D has wheels for fewer Linux systems than torch, and pip would only say "no match"."""
    library, version = platform.libc_ver()
    if library != "glibc":
        return _INSTALL
    glibc = tuple(map(int, version.split(".")[:2]))
    older = _OLDER_WHEELS if platform.machine() == "x86_64" else {}
    if glibc >= (needed := older.get(sys.version_info[:2], _NEWEST_GLIBC)):
        return _INSTALL
    pythons = " or ".join(f"{a}.{b}" for (a, b), least in older.items() if glibc >= least)
    elsewhere = f"under Python {pythons}, or " * bool(pythons) + "on a newer system"
    return (
        f"Its wheel for this Python needs glibc {needed[0]}.{needed[1]}, and this system has"
        f" {version}. Install tilesplat {elsewhere}, with pip install '.[mesh]'"
    )

"""Command lines and child processes, which differ between Windows and other systems."""

import shlex
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

# The library's arguments whose flags have other names.
FLAG_NAMES = {"seconds": "time", "hold_out": "eval", "start": "init"}


def flag_words(name: str, value: object = None) -> list[str]:
    """Returns a library's argument as a command's words. Without a value, it is the flag."""
    flag = ("--no-" if value is False else "--") + FLAG_NAMES.get(name, name).replace("_", "-")
    if value is None or isinstance(value, bool):
        return [flag]
    return [flag, ",".join(f"{x:g}" for x in value) if isinstance(value, tuple) else str(value)]


def command_line(words: Iterable[object]) -> str:
    """Returns a quoted command line for the user to paste."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([str(word) for word in words])


def deaf_to_ctrl_c() -> dict[str, Any]:
    """Returns Popen's keywords for a child that ignores Ctrl-C, and is stopped by its parent."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}

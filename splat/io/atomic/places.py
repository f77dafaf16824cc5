"""What an output's name stands for: a file, a link to one, or a pipe or a device."""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from .permissions import Permissions

# A run withdraws its earlier scores with its scene, and writes the new ones only later. Until then,
# this holds what each had been, by its absolute path: a link's text, or a file's permissions.
_withdrawn: dict[Path, Path | Permissions] = {}


def is_stream(path: Path) -> bool:
    """Whether it leads to a pipe or a device, which is written into and never replaced."""
    with suppress(OSError):
        mode = path.stat().st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)
    return False


def pour(source: Path, stream: Path) -> None:
    with source.open("rb") as file, stream.open("wb") as sink:
        shutil.copyfileobj(file, sink)


def destination(path: Path) -> Path:
    """What to replace, so that a link stays one. Raises OSError if that must not be replaced."""
    try:
        mode = path.stat().st_mode  # raises for a loop, and for a link that the system distrusts
    except FileNotFoundError:
        mode = stat.S_IFREG | stat.S_IWUSR
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise OSError(errno.EINVAL, "it is a socket or a device, and no file", str(path))
    if not path.is_symlink():
        return path
    target = Path(os.path.realpath(path))
    if not mode & 0o222:  # as in the stores of git-annex and DVC, which other links share
        raise OSError(errno.EACCES, f"it is a link to {target}, which is read-only", str(path))
    if not target.parent.is_dir():
        raise OSError(
            errno.ENOENT, f"it is a link into {target.parent}, which is missing", str(path)
        )
    return target


def note_withdrawal(path: Path) -> None:
    if was := path.readlink() if path.is_symlink() else Permissions.of(path):
        _withdrawn[path.absolute()] = was


def reinstate(path: Path) -> Permissions | None:
    """For a name that is about to be written. If this process withdrew a link there, puts it
    back, and if a file, returns its permissions."""
    was = _withdrawn.pop(path.absolute(), None)
    if os.path.lexists(path):
        return None
    if isinstance(was, Path):
        path.symlink_to(was)
        return None
    return was

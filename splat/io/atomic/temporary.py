"""Temporary names.

Each is `.tilesplat-TOKEN.partial`. Its owner holds `.tilesplat-TOKEN.lock` from before it is made
until after it has gone, so whoever else can take that lock may remove it.
"""

import errno
import os
import re
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

PATIENCE = 0.5  # seconds for a lock: whoever clears the folder holds each for a moment
TEMPORARY = re.compile(r"\.tilesplat-([0-9a-f]{16})\.(partial|lock)")
_POLL_SECONDS = 0.02


def lock_file(folder: Path, token: str) -> Path:
    """`token` is 16 hexadecimal digits."""
    return folder / f".tilesplat-{token}.lock"


def is_folder(path: Path) -> bool:
    """And no link to one."""
    return path.is_dir() and not path.is_symlink()


def discard(path: Path) -> None:
    with suppress(OSError):  # then it stays, for the next to try
        shutil.rmtree(path, ignore_errors=True) if is_folder(path) else path.unlink()


@contextmanager
def reserved(folder: Path, remove: Callable[[Path], None] = discard) -> Iterator[Path]:
    """Yields an unused name in `folder`. Whatever has that name after the block is removed."""
    lock = lock_file(folder, secrets.token_hex(8))
    with locked(lock, 10 * PATIENCE):
        try:
            yield lock.with_suffix(".partial")
        finally:
            remove(lock.with_suffix(".partial"))


class BusyError(OSError):
    """Somebody else holds the lock."""


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[bool]:
    """The file exists for as long as the block lasts. Waits `patience` seconds for another holder.

    Yields False where the file system has no locks, as on some networks.
    """
    polls = round(patience / _POLL_SECONDS)
    while (held := _try_to_hold(path)) is None:
        if (polls := polls - 1) < 0:
            raise BusyError(errno.EBUSY, "another run is writing here", str(path))
        time.sleep(_POLL_SECONDS)
    descriptor, is_exclusive = held
    try:
        yield is_exclusive
    finally:
        # Removed while it is held, so that it is never another's. Windows can remove only a file
        # that nobody has open, which comes to the same.
        if sys.platform == "win32":
            os.close(descriptor)
        with suppress(OSError):
            path.unlink()
        if sys.platform != "win32":
            os.close(descriptor)


def _try_to_hold(path: Path) -> tuple[int, bool] | None:
    """Returns the open file and whether it is really locked, or None if another process has it."""
    from filelock import lock_descriptor  # slow to import, and a command's --help needs no lock

    descriptor = _open(path)
    with ExitStack() as giving_up:
        giving_up.callback(os.close, descriptor)
        try:
            if not (is_exclusive := lock_descriptor(descriptor, blocking=False)):
                return None
        except OSError:  # the file system has no locks
            is_exclusive = False
        try:
            if not os.path.samestat(os.fstat(descriptor), path.stat()):
                return None  # its last holder removed it after it was opened here
        except (PermissionError, FileNotFoundError):
            return None
        giving_up.pop_all()
    return descriptor, is_exclusive


def _open(path: Path) -> int:
    plain = getattr(os, "O_NOFOLLOW", 0)
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | plain, 0o666)
    except PermissionError:
        if not os.path.lexists(path):
            raise
        return os.open(path, os.O_RDONLY | plain)  # another user's, in a shared folder

"""Temporary names, and the lock files that guard them.

Each name is `.tilesplat-TOKEN.partial`. Its owner holds `.tilesplat-TOKEN.lock` from before it is
created until after it is removed, so any process that can take the lock may delete it. The system
releases a lock when its process ends, however that happens.

filelock takes the lock, but the file is managed here. Its FileLock would leave a lock file beside
every result, and cannot lock another user's read-only file in a shared folder.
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
    """Returns the lock's path for a `token` of 16 hexadecimal digits."""
    return folder / f".tilesplat-{token}.lock"


def is_folder(path: Path) -> bool:
    """Returns whether the path is a folder, and not a link to one."""
    return path.is_dir() and not path.is_symlink()


def discard(path: Path) -> None:
    with suppress(OSError):  # it stays for a later cleanup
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
    """Another process holds the lock."""


@contextmanager
def locked(path: Path, patience: float = 0) -> Iterator[bool]:
    """Holds a lock file, which exists only during the block. Waits up to `patience` seconds for
    another holder, and then raises BusyError.

    Yields False on a file system that has no locks, as on some networks.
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
        # The file is removed while it is still held, so that it is never another holder's. Windows
        # removes only a file that nobody has open, which has the same effect.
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

"""Temporary folders, and clearing away what a process that was killed has left."""

import errno
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .locks import locked
from .swap import settle
from .temporary import TEMPORARY, discard, is_folder, lock_file, reserved

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A private folder in `parent`, or else in the system's temporary folder."""
    # On Windows a file keeps the access list that it was made under, wherever it is moved.
    mode = 0o777 if parent and sys.platform == "win32" else 0o700
    parent = parent or Path(tempfile.gettempdir())
    clear_abandoned(parent)
    with naming(parent, parent), reserved(parent, _remove) as folder:
        folder.mkdir(mode)
        yield folder


@contextmanager
def cleared_temporaries() -> Iterator[None]:
    """Whatever the block makes with `tempfile` lies in one scratch folder."""
    with scratch_folder() as folder:
        usual, tempfile.tempdir = tempfile.tempdir, str(folder)
        try:
            yield
        finally:
            tempfile.tempdir = usual


@contextmanager
def naming(shown: Path, folder: Path | None = None) -> Iterator[None]:
    """An OSError names `shown` in place of a temporary name in `folder`, which means nothing to
    the user, and in place of no name, which is all that a write to a full disk gives."""
    try:
        yield
    except OSError as error:
        if error.filename is None:
            ours = error.errno in (*NO_ROOM, errno.EIO, errno.EROFS)
        else:
            path = Path(str(error.filename))
            temporary = (p for p in (path, *path.parents) if TEMPORARY.fullmatch(p.name))
            ours = any(p.parent == folder for p in temporary)
        if ours:
            error.filename = str(shown)
            del error.filename2
        raise


def clear_abandoned(folder: Path) -> None:
    """Never what a live process has, and never with an error."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (a Path for each of many frames is slow)
    except OSError:
        return
    for found in filter(None, map(TEMPORARY.fullmatch, names)):
        lock = lock_file(folder, found[1])
        with suppress(OSError):
            if not any(map(_is_foreign, (lock, lock.with_suffix(".partial")))):
                with locked(lock) as is_exclusive:
                    if is_exclusive:
                        _remove(lock.with_suffix(".partial"))


def _is_foreign(path: Path) -> bool:
    """In a folder such as /tmp, not even root should act on what another user has put there."""
    is_shared = bool(path.parent.stat().st_mode & stat.S_ISVTX)
    return is_shared and os.path.lexists(path) and path.lstat().st_uid != os.getuid()


def _remove(path: Path) -> None:
    with suppress(OSError):  # then it stays, for the next to try
        if is_folder(path):
            settle(path)
        discard(path)

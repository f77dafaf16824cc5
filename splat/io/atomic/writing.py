"""Writing one file or several, so that readers see the old or the new and never a part. Also
scratch folders, and clearing what a killed process left behind."""

import errno
import os
import stat
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from .permissions import Permissions, destination, is_stream, pour, reinstate
from .swap import NEW, settle, swap, sync_folders
from .temporary import TEMPORARY, discard, is_folder, lock_file, locked, reserved

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` when the block ends without an error.

    The file keeps its permissions, a link is followed, and a pipe or a device is written to.
    """
    if is_stream(path):
        with scratch_folder() as scratch:  # writers seek, and may fail half-way
            with (scratch / NEW).open("wb") as file:
                yield file
            with naming(path):
                pour(scratch / NEW, path)
        return
    withdrawn, target = reinstate(path), destination(path)
    earlier = withdrawn or Permissions.of(target)
    _clear_once(target.parent.absolute())
    with naming(path, target.parent), reserved(target.parent) as temporary:
        temporary.touch(0o600 if earlier else 0o666, exist_ok=False)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            if permissions := Permissions.of(target) or earlier:  # they may have changed
                permissions.give_to(temporary)
            os.fsync(file.fileno())
        temporary.replace(target)
        sync_folders([target.parent])


@dataclass(frozen=True)
class Stage:
    """Where new files wait, each under the name that it will have in `folder`."""

    path: Path
    folder: Path

    def files(self) -> list[Path]:
        return sorted(p.relative_to(self.path) for p in self.path.rglob("*") if not p.is_dir())

    def commit(self, names: Sequence[Path], obsolete: Sequence[Path] = ()) -> None:
        """Moves `names` in, in that order. The first is never absent, if it is a file. `obsolete`
        are the paths of other files in the folder that belong to the old result."""
        swap(self.path.parent, names, [path.relative_to(self.folder) for path in obsolete])


@contextmanager
def atomic_files(folder: Path) -> Iterator[Stage]:
    """Yields a stage for files that enter `folder` together. What is not committed is discarded."""
    with scratch_folder(folder) as scratch:
        stage = Stage(scratch / NEW, folder)
        stage.path.mkdir()
        try:
            yield stage
        except OSError as error:
            if (path := Path(str(error.filename))).is_relative_to(stage.path):
                error.filename = str(folder / path.relative_to(stage.path))
            raise


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yields a private folder in `parent`, or else in the system's temporary folder."""
    # On Windows a file keeps the access list that it was made under, wherever it is moved.
    mode = 0o777 if parent and sys.platform == "win32" else 0o700
    parent = parent or Path(tempfile.gettempdir())
    clear_abandoned(parent)
    with naming(parent, parent), reserved(parent, _remove) as folder:
        folder.mkdir(mode)
        yield folder


@contextmanager
def cleared_temporaries() -> Iterator[None]:
    """Redirects `tempfile` to one scratch folder for the duration of the block."""
    with scratch_folder() as folder:
        usual, tempfile.tempdir = tempfile.tempdir, str(folder)
        try:
            yield
        finally:
            tempfile.tempdir = usual


@contextmanager
def naming(shown: Path, folder: Path | None = None) -> Iterator[None]:
    """Makes an OSError name `shown`, in place of a temporary name in `folder`, which means nothing
    to the user, or of no name, which is all that a write to a full disk gives."""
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
    """Removes the temporary files of dead processes, but not of live ones. It never raises."""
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
    """Returns whether another user owns the path in a shared folder such as /tmp, where not even
    root should touch it."""
    is_shared = bool(path.parent.stat().st_mode & stat.S_ISVTX)
    return is_shared and os.path.lexists(path) and path.lstat().st_uid != os.getuid()


def _remove(path: Path) -> None:
    with suppress(OSError):  # it stays for a later cleanup
        if is_folder(path):
            settle(path)
        discard(path)


_clear_once = lru_cache(64)(clear_abandoned)  # once for a folder, not once for each frame

"""Moving a finished file or folder into place, whole, also onto another disk."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from .permissions import inherit
from .temporary import discard, is_folder, reserved


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with reserved(target.parent) as private:  # through a link to another disk
            private.mkdir(0o700)
            copy_whole(source, private / target.name)
            (private / target.name).replace(target)
            sync_folders([target.parent])
        discard(source)


def copy_whole(source: Path, target: Path) -> None:
    """With its permissions, and flushed. `target` must be in a private folder."""
    if is_folder(source):
        shutil.copytree(source, target, symlinks=True, copy_function=shutil.copyfile)
    else:
        shutil.copyfile(source, target, follow_symlinks=False)
    sync_tree(target)
    inherit(target, source)


def sync_tree(top: Path) -> None:
    for path in (top, *(top.rglob("*") if is_folder(top) else ())):
        if not path.is_symlink():
            sync_folders([path]) if path.is_dir() else sync_file(path)


def sync_file(path: Path) -> None:
    """Windows flushes only what is open for writing. Elsewhere it may be a read-only link."""
    with path.open("rb+" if sys.platform == "win32" else "rb") as file:
        os.fsync(file.fileno())


def sync_folders(folders: Iterable[Path]) -> None:
    """Makes their renames outlast a power cut, where the system offers that."""
    for folder in folders:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

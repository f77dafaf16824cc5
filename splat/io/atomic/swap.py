"""Replacing several files of a folder, so that it never shows old and new ones together.

The new files wait in `new/` of a scratch folder inside it. All old files but the first move to
`old/`. The first is replaced outright, and then the other new files follow. That one rename commits
the swap: `settle` rolls back a swap that was interrupted before it, and completes one that was
interrupted after it.

A file that is bound for a symbolic link waits in `linked/`, and a copy of the link takes its place
among the new files. After the commit, it is delivered to the link's target.
"""

import errno
import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .permissions import (
    Permissions,
    destination,
    inherit,
    is_stream,
    note_withdrawal,
    pour,
    reinstate,
)
from .temporary import discard, is_folder, reserved

NEW, _OLD = "new", "old"
_FIRST = "first"  # a file that holds the first one's name, for as long as the swap is under way
_LINKED = "linked"
_RECORD = "linked.json"  # each target's path, and its size and time before the swap


def swap(scratch: Path, names: Sequence[Path], obsolete: Sequence[Path]) -> None:
    """Moves `names` into the folder in order, and removes `obsolete`. All paths are relative."""
    folder, new = scratch.parent, scratch / NEW
    streams = {name for name in (*names, *obsolete) if is_stream(folder / name)}
    for name in filter(streams.__contains__, names):
        pour(new / name, folder / name)
        (new / name).unlink()
    if not (names := [name for name in names if name not in streams]):
        return
    sync_tree(new)
    linked = {}
    for name in names:
        if permissions := reinstate(folder / name):
            permissions.give_to(new / name)
        _refuse_folder(folder / name, new / name)
        if (target := destination(folder / name)) != folder / name:
            linked[name] = target
        inherit(new / name, target)
    obsolete = [name for name in obsolete if name not in streams]
    if targets := set(linked.values()):  # a link may lead to a file that is listed as obsolete
        obsolete = [n for n in obsolete if (folder / n).parent.resolve() / n.name not in targets]
    for name in set(obsolete).difference(names):
        _refuse_folder(folder / name, new / name)
        note_withdrawal(folder / name)
    with set_apart(new, linked) as copies:
        _exchange(scratch, names, obsolete, copies)


def settle(scratch: Path) -> None:
    """Finishes or rolls back an interrupted swap, after which `scratch` may be deleted. It never
    replaces a newer file."""
    if (journal := scratch / _FIRST).is_file():
        undecided = os.path.lexists(scratch / NEW / os.fsdecode(journal.read_bytes()))
        if not undecided:
            deliver(scratch, {})
        _merge(scratch / (_OLD if undecided else NEW), scratch.parent)
        journal.unlink()


def _exchange(
    scratch: Path, names: Sequence[Path], obsolete: Sequence[Path], copies: Mapping[Path, Path]
) -> None:
    folder, new, first = scratch.parent, scratch / NEW, names[0]
    (scratch / _FIRST).write_bytes(os.fsencode(first))
    sync_file(scratch / _FIRST)
    sync_folders([new, scratch, folder])
    leaving = dict.fromkeys([*obsolete, *reversed(names)])
    if not is_folder(new / first):  # a folder cannot be renamed over another
        del leaving[first]
    parents = {folder / parent for name in (first, *leaving) for parent in name.parents}
    for name in leaving:
        if os.path.lexists(folder / name):
            move(folder / name, scratch / _OLD / name)
    sync_folders(parents)
    move(new / first, folder / first)
    sync_folders([(folder / first).parent])
    deliver(scratch, copies)
    for name in names[1:]:
        move(new / name, folder / name)
    sync_folders(parents)
    usual = Permissions.of(new)
    for parent in sorted({p for name in obsolete for p in name.parents[:-1]}, reverse=True):
        with suppress(OSError):
            if Permissions.of(folder / parent) == usual:  # or it would come back without its own
                (folder / parent).rmdir()  # if that emptied it
    (scratch / _FIRST).unlink()


def _refuse_folder(old: Path, new: Path) -> None:
    if old.is_dir() and not new.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(old))


def _merge(source: Path, target: Path) -> None:
    if not os.path.lexists(target):
        move(source, target)
    elif is_folder(source) and target.is_dir():
        for entry in sorted(source.iterdir()):
            _merge(entry, target / entry.name)
        sync_folders([target])


@contextmanager
def set_apart(new: Path, targets: Mapping[Path, Path]) -> Iterator[dict[Path, Path]]:
    """Moves aside the files that are bound for links, whose `targets` are given. Yields copies of
    those bound for other disks, so that a full disk fails the swap before anything has moved."""
    scratch, folder = new.parent, new.parent.parent
    record, copies, private = [], {}, {}
    with ExitStack() as stack:
        for number, (name, target) in enumerate(targets.items()):
            move(new / name, waiting := scratch / _LINKED / str(number))
            (new / name).symlink_to((folder / name).readlink(), waiting.is_dir())
            record.append([_seen_from(folder, target), _fingerprint(target)])
            if target.parent not in private:  # which also shows that it can be written to
                private[target.parent] = stack.enter_context(reserved(target.parent))
                private[target.parent].mkdir(0o700)
            if target.parent.stat().st_dev != scratch.stat().st_dev:
                copies[waiting] = private[target.parent] / waiting.name
                copy_whole(waiting, copies[waiting])
        if record:
            (scratch / _RECORD).write_bytes(json.dumps(record).encode())
            sync_file(scratch / _RECORD)
            sync_folders([scratch / _LINKED])
        yield copies


def deliver(scratch: Path, copies: Mapping[Path, Path]) -> None:
    """Moves the files from `set_apart` to their targets. It can run again after a kill, and then
    spares any target that has changed since."""
    if not (scratch / _RECORD).is_file():
        return
    for number, (place, before) in enumerate(json.loads((scratch / _RECORD).read_bytes())):
        waiting, target = scratch / _LINKED / str(number), scratch.parent / place
        if not waiting.exists():
            continue
        target.parent.stat()  # if its disk is away, everything waits for that to return
        if _fingerprint(target) in (before, None):
            inherit(ready := copies.get(waiting, waiting), target)
            with reserved(target.parent) as old:
                if is_folder(target):
                    target.replace(old)
                move(ready, target)
            sync_folders([target.parent])
        discard(waiting)


def _seen_from(folder: Path, target: Path) -> str:
    """Returns a relative path for a target inside the folder, which may be renamed before an
    interrupted swap is settled."""
    folder = folder.resolve()
    return str(target.relative_to(folder) if target.is_relative_to(folder) else target)


def _fingerprint(path: Path) -> list[int] | None:
    if not os.path.lexists(path):
        return None
    return [(status := path.lstat()).st_size, status.st_mtime_ns]


def move(source: Path, target: Path) -> None:
    """Moves a file or folder atomically, also onto another disk."""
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
    """Copies and flushes a file or folder, with its permissions, into a private folder."""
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
    """Flushes a file. Windows needs it open for writing; elsewhere it may be a read-only link."""
    with path.open("rb+" if sys.platform == "win32" else "rb") as file:
        os.fsync(file.fileno())


def sync_folders(folders: Iterable[Path]) -> None:
    """Flushes folders, so that their renames survive a power cut where the system allows."""
    for folder in folders:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

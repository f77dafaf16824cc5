"""Replacing several files of a folder, so that it never shows old and new ones together.

The new files wait in `new/` of a scratch folder inside it. The old ones step aside to `old/`, all
but the first, which is replaced outright, and then the other new ones follow. That one rename
decides the swap: `settle` undoes one that was cut short before it, and completes one after it.
"""

import errno
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .linked import deliver, set_apart
from .moving import move, sync_file, sync_folders, sync_tree
from .permissions import Permissions, inherit
from .places import destination, is_stream, note_withdrawal, pour, reinstate
from .temporary import is_folder

NEW, _OLD = "new", "old"
_FIRST = "first"  # a file that holds the first one's name, for as long as the swap is under way


def swap(scratch: Path, names: Sequence[Path], obsolete: Sequence[Path]) -> None:
    """All paths are relative. `names` move in, in that order, and `obsolete` go with the old."""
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
    """After this, `scratch` holds nothing that is needed. It replaces no file that is newer."""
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

"""The part of a swap that goes through symbolic links.

What is written for a link waits in `linked/` of the scratch folder, and a copy of the link takes
its place among the new files. Once the swap is decided, it is delivered to where the link leads.
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .moving import copy_whole, move, sync_file, sync_folders
from .permissions import inherit
from .temporary import discard, is_folder, reserved

_LINKED = "linked"
_RECORD = "linked.json"  # of each: where it goes, and the size and time of what is there


@contextmanager
def set_apart(new: Path, targets: Mapping[Path, Path]) -> Iterator[dict[Path, Path]]:
    """`targets` are where the names lead. Yields, for `deliver`, copies of what is bound for other
    disks, so that a full one fails the swap before anything has moved."""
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
    """It can be run again after a kill, and then spares what has been changed since."""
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
    """Relative if it is inside, as the folder may be renamed before a killed swap is settled."""
    folder = folder.resolve()
    return str(target.relative_to(folder) if target.is_relative_to(folder) else target)


def _fingerprint(path: Path) -> list[int] | None:
    if not os.path.lexists(path):
        return None
    return [(status := path.lstat()).st_size, status.st_mtime_ns]

"""Claiming an output file or folder: checking that it can be written, locking other runs out of
it, and moving finished files into place together."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import InputError, argument
from .atomic import atomic_file, atomic_files, clear_abandoned, naming
from .atomic.permissions import destination, is_stream
from .atomic.temporary import PATIENCE, BusyError, lock_file, locked
from .atomic.writing import NO_ROOM

SWAP_PATIENCE = 60.0  # seconds for another run to put its own files into the same folder


@contextmanager
def claimed_folder(folder: Path, entry: str = "") -> Iterator[None]:
    """Creates and locks a folder that the block fills as it goes. A new one that stays empty is
    removed again. With `entry`, only that name in the folder is locked."""
    with _made(folder), _claimed(folder, entry):
        yield


@contextmanager
def claimed_file(target: Path, overwrite: bool | None) -> Iterator[None]:
    """Locks a file that the block writes. `overwrite` is None if the caller has no such option."""
    check_target(target, overwrite)
    place = destination(target)
    with _claimed(place.parent, place.name):
        check_target(target, overwrite)  # the run before may have just ended
        yield


@contextmanager
def staged(
    folder: Path,
    names: Sequence[str],
    overwrite: bool,
    obsolete: Callable[[], Sequence[Path]] = list,
) -> Iterator[Path]:
    """Yields where to write `names`. If the block ends without an error, all that it wrote moves
    to `folder` together, `names` first and in order, and the files that `obsolete` lists go."""
    _check_parents([folder])
    with _made(folder), _claimed(folder, names[0]), atomic_files(folder) as stage:
        _check_room([folder / name for name in names], overwrite)
        for parent in {(stage.path / name).parent for name in names}:
            parent.mkdir(parents=True, exist_ok=True)
        yield stage.path
        places = {Path(name): place for place, name in enumerate(names)}
        written = sorted(stage.files(), key=lambda name: places.get(name, len(places)))
        with _claimed(folder, os.curdir, SWAP_PATIENCE):
            _check_room([folder / name for name in written], overwrite)  # time has passed
            if written:
                stage.commit(written, obsolete() if overwrite else ())


def check_target(target: Path, overwrite: bool | None) -> None:
    """Raises InputError unless a file can be written at `target`."""
    remedy = f"Give {argument('output')} the name of a file."
    if os.path.isdir(target):  # noqa: PTH112 (Path.is_dir raises if it may not look)
        raise InputError(target, "it is a folder.", remedy)
    if is_stream(target):
        cause = "it is a pipe or a device, and the result is read back once it is written."
        raise InputError(target, cause, remedy)
    if os.path.lexists(target) and not overwrite:
        flag = argument("overwrite", True)
        replacing = "" if overwrite is None else f", or replace it with {flag}"
        raise InputError(target, "a file is already here.", f"Choose another name{replacing}.")
    folder = _place_of(target).parent if os.path.lexists(target) else target.parent
    if not os.access(folder, os.W_OK | os.X_OK) or not folder.is_dir():
        cause = f"{folder} is not a folder that can be written to."
        raise InputError(target, cause, "Create the folder, or choose another.")


def write_json(path: Path, content: object) -> None:
    with atomic_file(path) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def _place_of(target: Path) -> Path:
    try:
        return destination(target)
    except OSError as error:
        remedy = f"Remove it, or choose another {argument('output')}."
        raise InputError(target, f"cannot be replaced: {error.strerror}.", remedy) from error


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Creates the folder, and removes it again if it stays empty."""
    created = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        with _refusing_unwritable(folder):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _claimed(folder: Path, name: str, patience: float = PATIENCE) -> Iterator[None]:
    """Keeps out other runs that write `name` in `folder`, and clears up after killed ones."""
    lock = lock_file(folder, hashlib.sha256(os.fsencode(name)).hexdigest()[:16])
    with ExitStack() as stack:
        clear_abandoned(folder)  # first, as it may be what fills the disk
        with _refusing_unwritable(folder), naming(folder / name, folder):
            stack.enter_context(locked(lock, patience))
        clear_abandoned(folder)  # the lock's last holder may have been killed just now
        yield


@contextmanager
def _refusing_unwritable(folder: Path) -> Iterator[None]:
    try:
        yield
    except BusyError as error:
        remedy = f"Wait for it to end, or choose another {argument('output')}."
        raise InputError(error.filename, f"{error.strerror}.", remedy) from None
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        remedy = f"Give {argument('output')} a place that you can write to."
        raise InputError(folder, f"cannot hold the results: {cause}.", remedy) from error


def _check_room(targets: Sequence[Path], overwrite: bool) -> None:
    _check_parents(list({target.parent for target in targets}))
    another = f"Choose another {argument('output')}"
    for target in filter(os.path.lexists, targets):
        if target.is_dir():
            raise InputError(target, "is a folder, and a file must go here.", f"{another}.")
        if not overwrite:
            remedy = f"{another}, or replace it with {argument('overwrite', True)}."
            raise InputError(target, "it exists already.", remedy)
        if not is_stream(target):
            _check_parents([_place_of(target).parent])


def _check_parents(folders: Sequence[Path]) -> None:
    """Raises InputError unless each folder can be written to, or can be created."""
    remedy = f"Choose another {argument('output')}."
    for folder in folders:
        nearest = next(filter(os.path.lexists, (folder, *folder.parents)), folder)
        if not os.path.isdir(nearest):  # noqa: PTH112 (Path.is_dir raises if it may not look)
            raise InputError(nearest, "is a file, and a folder must go here.", remedy)
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(nearest, "it cannot be written to.", remedy)

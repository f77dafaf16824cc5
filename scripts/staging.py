"""A command's output: making room for it, keeping other runs off it, and putting it in place."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..splat.errors import InputError
from ..splat.io.atomic import atomic_files, clear_abandoned, naming
from ..splat.io.atomic.locks import BusyError, locked
from ..splat.io.atomic.places import destination, is_stream
from ..splat.io.atomic.scratch import NO_ROOM
from ..splat.io.atomic.temporary import PATIENCE, lock_file

SWAP_PATIENCE = 60.0  # seconds for another run to put its own files into the same folder


@contextmanager
def claimed_folder(folder: Path, flag: str = "-o") -> Iterator[None]:
    """For a run that fills the folder as it goes."""
    with _made(folder, flag), _claimed(folder, "", flag):
        yield


@contextmanager
def claimed_file(target: Path, overwrite: bool | None, flag: str) -> Iterator[None]:
    """For a file that the block writes. `overwrite` is None if the command has no such flag."""
    check_target(target, overwrite, flag)
    place = destination(target)
    with _claimed(place.parent, place.name, flag):
        check_target(target, overwrite, flag)  # the run before may have just ended
        yield


@contextmanager
def staged(
    folder: Path,
    names: Sequence[str],
    overwrite: bool,
    flag: str = "-o",
    obsolete: Callable[[], Sequence[Path]] = list,
) -> Iterator[Path]:
    """Yields where to write `names`. If the block ends without an error, all that it wrote moves
    to `folder` together, `names` first and in order, and the files that `obsolete` lists go."""
    _check_parents([folder], flag)
    with _made(folder, flag), _claimed(folder, names[0], flag), atomic_files(folder) as stage:
        _check_room([folder / name for name in names], overwrite, flag)
        for parent in {(stage.path / name).parent for name in names}:
            parent.mkdir(parents=True, exist_ok=True)
        yield stage.path
        places = {Path(name): place for place, name in enumerate(names)}
        written = sorted(stage.files(), key=lambda name: places.get(name, len(places)))
        with _claimed(folder, os.curdir, flag, SWAP_PATIENCE):
            _check_room([folder / name for name in written], overwrite, flag)  # time has passed
            if written:
                stage.commit(written, obsolete() if overwrite else ())


def check_target(target: Path, overwrite: bool | None, flag: str) -> None:
    """That one file can be written there."""
    if os.path.isdir(target):  # noqa: PTH112 (Path.is_dir raises if it may not look)
        raise InputError(target, "it is a folder.", f"Give {flag} the name of a file.")
    if is_stream(target):
        cause = "it is a pipe or a device, and the result is read back once it is written."
        raise InputError(target, cause, f"Give {flag} the name of a file.")
    if os.path.lexists(target) and not overwrite:
        replacing = "" if overwrite is None else ", or replace it with --overwrite"
        raise InputError(target, "a file is already here.", f"Choose another name{replacing}.")
    folder = _place_of(target, flag).parent if os.path.lexists(target) else target.parent
    if not os.access(folder, os.W_OK | os.X_OK) or not folder.is_dir():
        cause = f"{folder} is not a folder that can be written to."
        raise InputError(target, cause, "Create the folder, or choose another.")


def _place_of(target: Path, flag: str) -> Path:
    try:
        return destination(target)
    except OSError as error:
        remedy = f"Remove it, or choose another {flag}."
        raise InputError(target, f"cannot be replaced: {error.strerror}.", remedy) from error


@contextmanager
def _made(folder: Path, flag: str) -> Iterator[None]:
    """Takes the folder away again if it is new and stays empty."""
    created = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    try:
        with _refusing_unwritable(folder, flag):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        for path in created:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _claimed(folder: Path, name: str, flag: str, patience: float = PATIENCE) -> Iterator[None]:
    """Keeps out other runs that write `name` in `folder`, and clears up after killed ones."""
    lock = lock_file(folder, hashlib.sha256(os.fsencode(name)).hexdigest()[:16])
    with ExitStack() as stack:
        clear_abandoned(folder)  # first, as it may be what fills the disk
        with _refusing_unwritable(folder, flag), naming(folder / name, folder):
            stack.enter_context(locked(lock, patience))
        clear_abandoned(folder)  # the lock's last holder may have been killed just now
        yield


@contextmanager
def _refusing_unwritable(folder: Path, flag: str) -> Iterator[None]:
    try:
        yield
    except BusyError as error:
        remedy = f"Wait for it to end, or choose another {flag}."
        raise InputError(error.filename, f"{error.strerror}.", remedy) from None
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        remedy = f"Give {flag} a place that you can write to."
        raise InputError(folder, f"cannot hold the results: {cause}.", remedy) from error


def _check_room(targets: Sequence[Path], overwrite: bool, flag: str) -> None:
    _check_parents(list({target.parent for target in targets}), flag)
    for target in filter(os.path.lexists, targets):
        if target.is_dir():
            remedy = f"Choose another {flag}."
            raise InputError(target, "is a folder, and a file must go here.", remedy)
        if not overwrite:
            remedy = f"Choose another {flag}, or replace it with --overwrite."
            raise InputError(target, "it exists already.", remedy)
        if not is_stream(target):
            _check_parents([_place_of(target, flag).parent], flag)


def _check_parents(folders: Sequence[Path], flag: str) -> None:
    """That each is a folder that can be written to, or can be made."""
    remedy = f"Choose another {flag}."
    for folder in folders:
        nearest = next(filter(os.path.lexists, (folder, *folder.parents)), folder)
        if not os.path.isdir(nearest):  # noqa: PTH112 (Path.is_dir raises if it may not look)
            raise InputError(nearest, "is a file, and a folder must go here.", remedy)
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(nearest, "it cannot be written to.", remedy)

"""Making room for results, and writing many files so that all of them appear, or none."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..splat.errors import InputError


@contextmanager
def staged(folder: Path, names: Sequence[str], overwrite: bool, flag: str = "-o") -> Iterator[Path]:
    """Yields where to write `names`. They move to `folder` if the block ends without an error."""
    _check_room(folder, names, overwrite, flag)
    # The nearest folder that exists is on the same file system, and nothing is made too early.
    existing = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
    try:
        temporary = tempfile.TemporaryDirectory(".partial", ".", existing)
    except OSError as error:
        remedy = f"Give {flag} a place that you can write to."
        raise InputError(existing, f"cannot hold the result: {error.strerror}.", remedy) from error
    with temporary:
        stage = Path(temporary.name)
        for parent in {(stage / name).parent for name in names}:
            parent.mkdir(parents=True, exist_ok=True)
        yield stage
        _check_room(folder, names, overwrite, flag)  # others may have written meanwhile
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (stage / name).replace(folder / name)


def check_target(target: Path, overwrite: bool, flag: str) -> None:
    """That one file can be written there."""
    if os.path.isdir(target):  # noqa: PTH112 (Path.is_dir raises if it may not look)
        raise InputError(target, "it is a folder.", f"Give {flag} the name of a file.")
    if os.path.lexists(target) and not overwrite:
        remedy = "Choose another name, or replace it with --overwrite."
        raise InputError(target, "a file is already here.", remedy)
    if not os.access(target.parent, os.W_OK | os.X_OK) or not target.parent.is_dir():
        cause = f"{target.parent} is not a folder that can be written to."
        raise InputError(target, cause, "Create the folder, or choose another.")


def _check_room(folder: Path, names: Sequence[str], overwrite: bool, flag: str) -> None:
    elsewhere = f"Choose another {flag}."
    targets = [folder / name for name in names]
    for parent in {
        above for near in {t.parent for t in targets} for above in (near, *near.parents)
    }:
        if os.path.lexists(parent) and not parent.is_dir():
            raise InputError(parent, "is a file, and a folder must go here.", elsewhere)
    for target in filter(os.path.lexists, targets):
        if target.is_dir():
            raise InputError(target, "is a folder, and a file must go here.", elsewhere)
        if not overwrite:
            remedy = f"Choose another {flag}, or replace it with --overwrite."
            raise InputError(target, "it exists already.", remedy)

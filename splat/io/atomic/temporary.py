"""Temporary names.

Each is `.tilesplat-TOKEN.partial`. Its owner holds `.tilesplat-TOKEN.lock` from before it is made
until after it has gone, so whoever else can take that lock may remove it.
"""

import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .locks import locked

PATIENCE = 0.5  # seconds for a lock: whoever clears the folder holds each for a moment
TEMPORARY = re.compile(r"\.tilesplat-([0-9a-f]{16})\.(partial|lock)")


def lock_file(folder: Path, token: str) -> Path:
    """`token` is 16 hexadecimal digits."""
    return folder / f".tilesplat-{token}.lock"


def is_folder(path: Path) -> bool:
    """And no link to one."""
    return path.is_dir() and not path.is_symlink()


def discard(path: Path) -> None:
    with suppress(OSError):  # then it stays, for the next to try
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

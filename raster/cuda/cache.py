"""Compiled kernels, kept between processes. A cache that cannot be used only costs time."""

import hashlib
import os
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """A file opens with a digest of the rest, since the driver would read past a short cubin."""
    try:
        path = _folder() / hashlib.sha256(key.encode()).hexdigest()
    except RuntimeError:  # an account with no home folder
        return make()
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            return stored[_DIGEST_BYTES:]
    made, partial = make(), path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            partial.write_bytes(hashlib.sha256(made).digest() + made)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return made


def _folder() -> Path:
    named = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(named or Path.home() / ".cache", "tilesplat", "kernels")

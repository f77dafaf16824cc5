"""Reading a user's file, with a clear error where that fails."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError

UNDECODED = re.compile("[\udc80-\udcff]")  # how Python keeps bytes that are not UTF-8


@contextmanager
def refusing_unreadable(
    path: str | os.PathLike[str], remedy: str = "Check the path and its permissions."
) -> Iterator[None]:
    """Turns an OSError into an InputError that names its file, or else `path`."""
    try:
        yield
    except OSError as error:
        cause = f"cannot be read: {error.strerror}."
        raise InputError(Path(error.filename or path), cause, remedy) from error


class BoundedFile(io.BufferedReader):
    """A file whose `read` never allocates more than its size, whatever a damaged field claims."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._size))


def read_bytes(path: Path) -> bytes:
    with refusing_unreadable(path):
        return path.read_bytes()


def read_text(path: Path) -> str:
    """Returns a file's text, with LF line ends. It is UTF-8, or the UTF-16 that Windows tools save.

    No legacy code page is guessed. Other bytes are kept as they are in the system's file names, so
    they do no harm in a comment. Callers refuse them in a name that they cannot find.
    """
    content = read_bytes(path)
    try:
        text = content.decode(json.detect_encoding(content), "surrogateescape")
    except UnicodeDecodeError as error:
        cause = f"is not valid {error.encoding.upper()}: {error.reason} at byte {error.start:,}."
        raise InputError(path, cause, "Copy it again, or save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path, remedy: str, text: str | None = None) -> Any:
    """Parses a JSON file, or the `text` that the caller has made of it."""
    text = read_text(path) if text is None else text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if UNDECODED.search(text):  # in Shift JIS, a character may end in a backslash's byte
            cause = f"is not UTF-8, and cannot be read as JSON: {error}."
            raise InputError(path, cause, "Save it as UTF-8.") from error
        raise InputError(path, f"is not valid JSON: {error}.", remedy) from error

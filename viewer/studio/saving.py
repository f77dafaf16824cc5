"""Files made at a page's request. The server names them, and none replaces another."""

import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from .page import Page

Writer = Callable[[Path], object]


def write_new(beside: Path, ending: str, write: Writer) -> Path:
    """Beside a.ply, with the ending "crop.ply", writes a-crop.ply or a-crop-2.ply and so on."""
    label, _, extension = ending.partition(".")
    numbers = chain([""], (f"-{number}" for number in count(2)))
    paths = (beside.with_name(f"{beside.stem[:100]}-{label}{n}.{extension}") for n in numbers)
    path = next(filter(_claim, paths))
    try:
        with suppress(OSError):  # a part of a private scene is private
            path.chmod(path.stat().st_mode & (beside.stat().st_mode | stat.S_IRWXU))
        write(path)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def save(page: Page, beside: Path, ending: str, write: Writer) -> Path | None:
    """Writes a new file, and returns its path. If the folder cannot take it, the page downloads it
    instead, and the result is None."""
    try:
        path = write_new(beside, ending, write)
    except OSError as error:
        with tempfile.TemporaryDirectory() as folder:
            path = write_new(Path(folder, beside.name), ending, write)
            page.download(path.name, path.read_bytes())
        page.notify("Downloaded", f"{beside.parent} cannot hold it: {error.strerror}.")
        return None
    page.notify("Saved", str(path))
    return path


def _claim(path: Path) -> bool:
    """Creates an empty file, unless one exists. It is safe against other processes."""
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True

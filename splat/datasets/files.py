"""Finding and reading a capture's files, which were often named on another system."""

import codecs
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError

HEIC_SUFFIXES = (".heic", ".heif", ".hif")
# In order of preference, for paths that come without an extension.
PHOTO_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".avif",
    *HEIC_SUFFIXES,
)
PHOTO_FOLDERS = ("images", "input", "photos", "frames", "image", "imgs", "rgb", "color")
_DEEPEST = 200  # folders in a path that is searched for; each takes a frame of Python's stack


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(
            path, f"cannot be read: {error.strerror}.", "Check the file and its permissions."
        ) from error


def read_text(path: Path) -> str:
    """The text with LF line ends, from UTF-8 or from the encodings that Windows saves."""
    raw = read_bytes(path)
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = raw.decode("utf-16", "replace")
    else:
        try:
            text = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = raw.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def listed_path(folder: Path, listed: str) -> Path:
    """Where a path written in a model points, whichever slashes it has."""
    return folder / listed.replace("\\", "/")


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def entries(folder: Path) -> list[Path]:
    """In name order, without what systems and archivers hide there."""
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted(path for path in found if not path.name.startswith((".", "__MACOSX")))


def photos_in(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.suffix.lower() in PHOTO_SUFFIXES]


def name_list(names: Sequence[str], limit: int = 8) -> str:
    """Names for a message, cut off where nobody would read on."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


class FileFinder:
    """Finds files as Windows and macOS do: whatever their case and Unicode normal form."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, str]] = {}

    def file(self, path: Path) -> Path | None:
        found = self._entry(path)
        return found if found and found.is_file() else None

    def folder(self, path: Path) -> Path | None:
        found = self._entry(path)
        return found if found and found.is_dir() else None

    def converted(self, path: Path) -> Path | None:
        """The photo that has this one's name, but another photo's extension."""
        stem = str(path).removesuffix(path.suffix)
        return self.photo(Path(stem)) if path.suffix else None

    def photo(self, path: Path) -> Path | None:
        """Like `file`, but the extension may be left out."""
        candidates = (Path(f"{path}{suffix}") for suffix in ("", *PHOTO_SUFFIXES))
        return next(filter(None, map(self.file, candidates)), None)

    def _entry(self, path: Path) -> Path | None:
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on names that are too long)
            return path
        has_folder = path.parent != path and len(path.parts) <= _DEEPEST
        folder = self._entry(path.parent) if has_folder else None
        if folder is None:
            return None
        if folder not in self._listings:
            try:
                names = sorted(entry.name for entry in folder.iterdir())
            except OSError:
                names = []
            self._listings[folder] = {_fold(name): name for name in names}
        name = self._listings[folder].get(_fold(path.name))
        return folder / name if name else None


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()

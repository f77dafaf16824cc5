"""The files of a SOG scene, in a ZIP archive or in a folder."""

import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath

from ...splat.errors import InputError
from ...splat.io.atomic import atomic_file
from ..refusals import damaged
from . import meta

Fetch = Callable[[str, int], bytes]  # a file's content, given its name and its greatest size

_MAX_META_BYTES = 1 << 24  # codebooks take 15 kB; the rest is room for an application's extras
_ZIP = b"PK\x03\x04"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
# zipfile has no one error for a damaged archive.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError)
_ZIP_REFUSALS = (NotImplementedError, RuntimeError)  # unknown features, and passwords


def recognises(head: bytes) -> bool:
    return head.startswith(_ZIP) or (_JSON.match(head) is not None and b'"means"' in head)


@contextmanager
def open_files(path: Path) -> Iterator[tuple[bytes, Fetch]]:
    """Given an archive or a meta.json, yields the description and a way to the files beside it."""
    with path.open("rb") as file:
        bundled = file.read(len(_ZIP)) == _ZIP
    if not bundled:
        _check_size(path, path.name, path.stat().st_size, _MAX_META_BYTES)
        yield path.read_bytes(), partial(_from_folder, path)
        return
    with _zip_errors(path):
        archive = zipfile.ZipFile(path)
    with archive:
        # Whoever zips a folder by hand gets its name in front of every entry.
        found = [name for name in archive.namelist() if PurePosixPath(name).name == meta.NAME]
        if meta.NAME not in found and len(found) != 1:
            raise InputError(
                path,
                f"is a ZIP archive, but not of one SOG scene: it has {len(found)} {meta.NAME}.",
                "Unpack it, and give the path of the scene inside.",
            )
        fetch = partial(_from_archive, path, archive, min(found, key=len).removesuffix(meta.NAME))
        yield fetch(meta.NAME, _MAX_META_BYTES), fetch


def write_archive(path: Path, files: Mapping[str, bytes]) -> None:
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)  # undated, so writing is repeatable


def _from_folder(path: Path, name: str, limit: int) -> bytes:
    file = path.parent / _inside(path, name)
    if not file.is_file():
        raise InputError(path, f"names {name}, which is missing.", "Copy the scene's whole folder.")
    _check_size(path, name, file.stat().st_size, limit)
    return file.read_bytes()


def _from_archive(
    path: Path, archive: zipfile.ZipFile, folder: str, name: str, limit: int
) -> bytes:
    try:
        entry = archive.getinfo(folder + _inside(path, name))
    except KeyError:
        raise damaged(path, f"lacks {name}, which its {meta.NAME} names.") from None
    _check_size(path, name, entry.file_size, limit)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        # zipfile inflates the other kinds without any limit.
        raise InputError(path, f"has {name} in an unusual compression.", "Zip it with deflate.")
    with _zip_errors(path), archive.open(entry) as file:
        # A sized read inflates no further, and what is longer than stated fails its checksum.
        return file.read(entry.file_size + 1)


def _inside(path: Path, name: str) -> str:
    strictest = PureWindowsPath(name)  # knows both separators, and drives
    if strictest.anchor or ".." in strictest.parts or ":" in name or not name.isprintable():
        raise InputError(
            path,
            f"names the file {name!r}, which is outside the scene's folder.",
            f"Put the images beside {meta.NAME}, and list them there by their plain names.",
        )
    return PurePosixPath(name).as_posix()


def _check_size(path: Path, name: str, size: int, limit: int) -> None:
    if size > limit:
        raise damaged(path, f"{name} takes {size:,} bytes, but can need at most {limit:,}.")


@contextmanager
def _zip_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (*_ZIP_ERRORS, *_ZIP_REFUSALS) as error:
        cause = "is a ZIP archive that is cut short, damaged or larger inside than it states"
        raise damaged(path, f"{cause} ({str(error) or 'it ends early'}).") from error

"""PLY files as tables. The only module that imports plyfile, which is GPL-3 licensed."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.recfunctions import repack_fields
from plyfile import PlyData, PlyElement, PlyListProperty, PlyParseError

from ..errors import InputError
from .atomic import atomic_file
from .memory import require_room

MAX_HEADER_BYTES = 1 << 16  # a degree-4 splat header takes 2 kB; the rest is room for comments

_START = re.compile(rb"(\xef\xbb\xbf)?\s*ply[ \t]*[\r\n]")
_HEADER_END = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)")
_ELEMENT = re.compile(r"^(element\s+\S+\s+)(\d{1,30})$", re.MULTILINE)
_NEWER_TYPE = re.compile(r"^property\s+(half|float16|u?int64)\s+(\S+)$", re.MULTILINE)
# plyfile knows none of them, so it is shown a type of the same size, and a name that keeps theirs.
_STAND_INS = {"half": "ushort", "float16": "ushort", "int64": "double", "uint64": "double"}
_TYPE_MARK = "\\"
_CORNERS = "vertex_indices", "vertex_index"
_REMEDY = "Copy or export the file again."
_COPIES = 3  # of a file that is read whole: its tables, and the arrays that are made of them
_CACHED_ROWS = 4096  # a block stays in the cache while its columns are picked
_SAMPLE_RUNS, _RUN_ROWS = 128, 16  # enough for steady quantiles, in few reads
_CHANNELS = [
    [prefix + channel for channel in channels]
    for prefix in ("", "diffuse_")
    for channels in (("red", "green", "blue"), "rgb")
]
_BRIGHTEST_FRACTION = 8  # floats that pass 1 by less are bright colours, and not dark bytes
_BLOCK_ROWS = 4096  # a block with a bad row in it is parsed again, value by value


@dataclass(frozen=True, eq=False)
class PlyTables:
    """The elements of a PLY file, each a structured array with a field per property."""

    tables: dict[str, np.ndarray]
    comments: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Vertices:
    """A file's vertex table without its lists, which has not been read yet."""

    count: int
    head: np.ndarray  # the table without its rows
    comments: tuple[str, ...]
    streams: bool  # or else `slices` reads it all first
    slices: Callable[[int], Iterator[np.ndarray]]  # so many rows at a time; each replaces the last
    sample: Callable[[], np.ndarray]  # a few thousand rows from all over it
    elements: tuple[str, ...] = ()  # the names of all the file's elements
    others: Callable[[], dict[str, np.ndarray]] = dict  # the tables besides it


def is_ply(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a PLY file."""
    return _START.match(head) is not None


def read_ply(path: Path) -> PlyTables:
    """Reads every element but trailing ones that hold lists, such as a mesh's faces."""
    with _reading(path) as (file, layout, counts):
        _require_room(path)
        tables = _read_body(path, file, layout, list(zip(layout, counts, strict=True)))
        return PlyTables(tables, _comments(layout))


def read_polygons(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A mesh's vertex table, the vertices of every face in turn, and how many each face has."""
    with _reading(path) as (_, layout, _):
        _require_room(path)
        lists = layout["face"].properties if "face" in layout and "vertex" in layout else ()
        names = [p.name for p in lists if isinstance(p, PlyListProperty) and p.name in _CORNERS]
        if not names:
            return np.empty(0, [(axis, "f4") for axis in "xyz"]), np.empty(0, int), np.empty(0, int)
        ply = _read_triangles(path, layout, names[0]) or _read_by_value(path)
        faces = ply["face"][names[0]]
        if faces.dtype.hasobject:
            corners, sizes = np.concatenate([np.empty(0, int), *faces]), [*map(len, faces)]
        else:
            corners, sizes = faces.ravel(), np.full(len(faces), 3)
        vertices = _restored(np.array(ply["vertex"].data))
        return vertices, np.array(corners, np.int64), np.array(sizes, np.int64)


def _read_triangles(path: Path, layout: PlyData, corners: str) -> PlyData | None:
    """At once, if the file is binary and its only lists are of three corners."""
    lists = [p for element in layout for p in element.properties if isinstance(p, PlyListProperty)]
    if not layout.text and len(lists) == 1:
        with suppress(PlyParseError, ValueError):
            return PlyData.read(str(path), known_list_len={"face": {corners: 3}})
    return None


@contextmanager
def _reading(path: Path) -> Iterator[tuple[BinaryIO, PlyData, list[int]]]:
    try:
        with path.open("rb") as file:
            layout, counts = _read_header(path, file)
            _check_size(path, layout, counts, file.tell())
            yield file, layout, counts
    except InputError:
        raise
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror}.", "Check the path.") from error
    except (PlyParseError, ValueError, OverflowError) as error:
        raise InputError(path, f"is not a valid PLY file: {error}", _REMEDY) from error


def write_ply(path: Path, ply: PlyTables) -> None:
    """Writes binary little-endian PLY, atomically."""
    with atomic_file(path) as file:
        file.write(_header_of(ply.tables, ply.comments))
        file.writelines(map(_bytes_of, ply.tables.values()))


def write_triangles(path: Path, ply: PlyTables, faces: np.ndarray) -> None:
    """Like `write_ply`, with `faces` [F, 3] after the tables. plyfile would go value by value."""
    rows = np.empty(len(faces), [("size", "u1"), ("corners", "<i4", 3)])
    rows["size"], rows["corners"] = 3, faces
    listed = np.broadcast_to(np.zeros((), [(_CORNERS[0], "i4", 3)]), len(faces))
    with atomic_file(path) as file:
        file.write(_header_of({**ply.tables, "face": listed}, ply.comments))
        file.writelines(map(_bytes_of, (*ply.tables.values(), rows)))


def write_vertices(path: Path, count: int, pieces: Iterable[PlyTables]) -> None:
    """Like `write_ply`, for one vertex table of `count` rows that comes in one or more pieces."""
    with atomic_file(path) as file:
        for index, piece in enumerate(pieces):
            table = piece.tables["vertex"]
            if not index:
                whole = np.broadcast_to(np.zeros((), table.dtype), count)
                file.write(_header_of({"vertex": whole}, piece.comments))
            file.write(_bytes_of(table))
            count -= len(table)
        if count:
            cause = f"{count:,} Gaussians could not be written."
            raise InputError(path, cause, "Train or export the scene again.")


def _header_of(tables: dict[str, np.ndarray], comments: Sequence[str]) -> bytes:
    elements = [PlyElement.describe(table, name) for name, table in tables.items()]
    return PlyData(elements, byte_order="<", comments=list(comments)).header.encode("ascii") + b"\n"


def _bytes_of(table: np.ndarray) -> memoryview:
    return np.ascontiguousarray(table, table.dtype.newbyteorder("<")).view(np.uint8).data


def open_vertices(path: Path) -> Vertices:
    """They stream from a binary file that starts with them."""
    with _reading(path) as (file, layout, counts):
        start, elements = file.tell(), list(zip(layout, counts, strict=True))
        names, comments = tuple(element.name for element in layout), _comments(layout)
        if "vertex" not in names:
            return held_vertices(0, np.empty(0, []), lambda: np.empty(0, []), comments, names)
        head = _restored(np.empty(0, layout["vertex"].dtype(layout.byte_order)))
    count = counts[names.index("vertex")]
    kind = head.dtype
    if names[0] != "vertex" or layout.text or kind.hasobject:
        tables = cache(lambda: read_ply(path).tables)
        held = held_vertices(count, head, lambda: tables()["vertex"], comments, names)
        return replace(held, others=tables)

    def runs(firsts: Iterable[int], size: int) -> Iterator[np.ndarray]:
        room = np.empty(min(size, count) * kind.itemsize, np.uint8)
        with path.open("rb") as file:
            for first in firsts:
                file.seek(start + first * kind.itemsize)
                content = room[: (count - first) * kind.itemsize]
                if file.readinto(content.data) < len(content):
                    raise InputError(path, "was cut short while it was being read.", _REMEDY)
                yield content.view(kind)

    def slices(size: int) -> Iterator[np.ndarray]:
        return runs(range(0, count, size), size)

    def sample() -> np.ndarray:
        content = b"".join(run.tobytes() for run in runs(_sampled_runs(count), _RUN_ROWS))
        return np.frombuffer(content, kind) if content else head

    def others() -> dict[str, np.ndarray]:
        with _reading(path) as (file, _, _):
            file.seek(start + count * kind.itemsize)
            return _read_body(path, file, layout, elements[1:])

    return Vertices(count, head, comments, True, slices, sample, names, others)


def held_vertices(
    count: int,
    head: np.ndarray,
    load: Callable[[], np.ndarray],
    comments: tuple[str, ...],
    elements: tuple[str, ...],
) -> Vertices:
    """Of a table that `load` gives whole, when it is first needed."""
    table = cache(lambda: _without_lists(load()))

    def slices(size: int) -> Iterator[np.ndarray]:
        return (table()[first : first + size] for first in range(0, count, size))

    def sample() -> np.ndarray:
        rows = np.add.outer(np.array(_sampled_runs(count), int), np.arange(_RUN_ROWS)).ravel()
        return table()[rows[rows < count]]

    return Vertices(count, _without_lists(head), comments, False, slices, sample, elements)


def _sampled_runs(count: int) -> range:
    return range(0, count, max(_RUN_ROWS, count // _SAMPLE_RUNS))


def _without_lists(table: np.ndarray) -> np.ndarray:
    if not table.dtype.hasobject:
        return table
    names = list(field_names(table))
    return repack_fields(table[names]) if names else np.empty(len(table), [])


def _require_room(path: Path) -> None:
    remedy = "Thin it out, or use a larger machine."
    require_room(path, "reading it", _COPIES * path.stat().st_size, remedy)


def _comments(layout: PlyData) -> tuple[str, ...]:
    return tuple(text for part in (layout, *layout) for text in part.comments)


def field_names(table: np.ndarray) -> tuple[str, ...]:
    """The names of the properties that hold one number per row."""
    return tuple(name for name in table.dtype.names or () if table.dtype[name].kind != "O")


def columns(table: np.ndarray, names: Sequence[str], dtype: type = np.float32) -> np.ndarray:
    """The named properties side by side, [rows, names]."""
    result = np.empty((len(table), len(names)), dtype)
    column_picker(table.dtype, names, dtype)(table, result)
    return result


def column_picker(
    layout: np.dtype, names: Sequence[str], dtype: type = np.float32
) -> Callable[[np.ndarray, np.ndarray], None]:
    """What copies the named properties of a table of that layout into an array [rows, names]."""
    known = {str(name): field for name, field in (layout.fields or {}).items()}
    kind, fields = np.dtype(dtype), [known[name] for name in names]
    places = np.array([field[1] // kind.itemsize for field in fields], np.intp)
    is_matrix = not (layout.hasobject or layout.itemsize % kind.itemsize) and all(
        field[0] == kind and field[1] % kind.itemsize == 0 for field in fields
    )

    def gather(table: np.ndarray, result: np.ndarray) -> None:
        matrix = np.ascontiguousarray(table)[:, None].view(kind)
        matrix.take(places, 1, result, "wrap")  # the usual mode would go through a copy

    def convert(table: np.ndarray, result: np.ndarray) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(table), _CACHED_ROWS):
                some = slice(start, start + _CACHED_ROWS)
                for index, name in enumerate(names):
                    result[some, index] = table[name][some]

    return gather if is_matrix else convert


def vertex_colors(table: np.ndarray) -> np.ndarray | None:
    """The red, green and blue properties as [rows, 3] in 0..1, if there are any."""
    spelled = {name.lower(): name for name in reversed(field_names(table))}
    for channels in _CHANNELS:
        if set(channels) <= spelled.keys():
            names = [spelled[channel] for channel in channels]
            colors = np.nan_to_num(columns(table, names), posinf=0, neginf=0)
            return (colors / white_level(colors, table.dtype[names[0]])).clip(0, 1)
    return None


def white_level(colors: np.ndarray, stored_as: np.dtype) -> int:
    """Whether finite colours go up to 1, 255 or 65,535. One wild float does not decide."""
    if stored_as.kind != "f":
        return 65535 if colors.max(initial=0) > 255 else 255
    peak = np.quantile(colors, 0.999, method="lower") if colors.size else 0
    if peak <= 1 or (peak <= _BRIGHTEST_FRACTION and (colors % 1).any()):
        return 1
    return 65535 if peak > 255 * _BRIGHTEST_FRACTION else 255


def _read_header(path: Path, file: BinaryIO) -> tuple[PlyData, list[int]]:
    """The elements without their rows, and the row counts. Leaves `file` at the body."""
    head = file.read(MAX_HEADER_BYTES)
    if not is_ply(head):
        raise InputError(path, "is not a PLY file." if head else "is empty.", _REMEDY)
    end = _HEADER_END.search(head)
    if end is None:
        raise InputError(path, "has a PLY header that does not end.", _REMEDY)
    file.seek(end.end())
    header = _tidied(head[: end.end()])
    counts = [int(count) for _, count in _ELEMENT.findall(header)]
    # plyfile allocates what a header claims, so it is first shown one that claims nothing.
    layout = PlyData.read(io.BytesIO(_ELEMENT.sub(r"\g<1>0", header).encode()))
    if len(counts) != len(layout):
        raise ValueError("an element's count is not a plain number")
    return layout, counts


def _tidied(header: bytes) -> str:
    """Without the marks, blank lines and spaces that editors leave, and that plyfile refuses."""
    spaced = header.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    lines = (line.decode("ascii", "ignore").strip() for line in spaced.splitlines())
    tidy = "".join(line + "\n" for line in lines if line)
    if re.search(r"^format\s+ascii", tidy, re.MULTILINE):
        return _NEWER_TYPE.sub(r"property double \2", tidy)
    return _NEWER_TYPE.sub(lambda m: f"property {_STAND_INS[m[1]]} {m[2]}{_TYPE_MARK}{m[1]}", tidy)


def _restored(table: np.ndarray) -> np.ndarray:
    """With the names and the types that `_tidied` hid from plyfile."""
    fields, hidden = [], {}
    for name in table.dtype.names or ():
        plain, _, stated = name.rpartition(_TYPE_MARK)
        kind = table.dtype[name]
        if plain and stated in _STAND_INS and np.dtype(stated).itemsize == kind.itemsize:
            hidden[name], kind = plain, np.dtype(stated).newbyteorder(kind.byteorder)
        fields.append((hidden.get(name, name), kind))
    if not hidden:
        return table
    restored = np.empty(len(table), fields)
    for old, (new, kind) in zip(table.dtype.names or (), fields, strict=True):
        restored[new] = table[old].view(kind)
    return restored


def _read_by_value(path: Path) -> PlyData:
    """For rows of varying length. From memory, where a list's false length allocates nothing."""
    with path.open("rb") as file:
        _read_header(path, file)
        size = file.tell()
        file.seek(0)
        content = _tidied(file.read(size)).encode() + file.read()
    with warnings.catch_warnings(action="ignore"):  # numpy's, for a list with nothing in it
        return PlyData.read(io.BytesIO(content))


def _check_size(path: Path, layout: PlyData, counts: list[int], header_bytes: int) -> None:
    needed = header_bytes - layout.text  # text may lack its last newline
    for element, count in zip(layout, counts, strict=True):
        if count and not element.properties:
            raise ValueError(f"element {element.name!r} has no properties")
        for column in element.properties:
            kind = column.len_dtype if isinstance(column, PlyListProperty) else column.val_dtype
            needed += count * (2 if layout.text else np.dtype(kind).itemsize)
    actual = path.stat().st_size
    if actual < needed:
        claim = " and ".join(f"{n:,} {e.name}" for e, n in zip(layout, counts, strict=True))
        raise InputError(
            path,
            f"is cut short, or its header is wrong: {claim} rows need at least {needed:,} bytes,"
            f" but it has {actual:,}.",
            _REMEDY,
        )


def _read_body(
    path: Path, file: BinaryIO, layout: PlyData, wanted: list[tuple[PlyElement, int]]
) -> dict[str, np.ndarray]:
    """`wanted` are the elements from where `file` stands, with their counts."""
    while wanted and wanted[-1][0].name != "vertex" and wanted[-1][0].dtype().hasobject:
        wanted = wanted[:-1]
    if any(element.dtype().hasobject for element, _ in wanted):
        return {element.name: _restored(np.array(element.data)) for element in _read_by_value(path)}
    if layout.text:
        with io.TextIOWrapper(file, "ascii", "replace") as text:
            return {e.name: read_text_rows(text, e.name, e.dtype(), count) for e, count in wanted}
    return {
        element.name: _restored(np.fromfile(file, element.dtype(layout.byte_order), count))
        for element, count in wanted
        if element.properties
    }


def read_text_rows(lines: Iterable[str], name: str, layout: np.dtype, count: int) -> np.ndarray:
    """The floats of a bad row are NaN, for the caller to drop and count. Raises ValueError if the
    rows end early, or if most are bad."""
    rows = (line for line in lines if not line.isspace())
    table, width, bad = np.empty(count, layout), len(layout.names or ()), 0
    for first in range(0, count, _BLOCK_ROWS):
        part = table[first : first + _BLOCK_ROWS]
        block = list(islice(rows, len(part)))
        is_cut = first + len(block) == count and len(block[-1].split()) < width
        if len(block) < len(part) or is_cut:
            done = first + len(block) - is_cut
            raise ValueError(f"it ends after {done:,} of {count:,} {name} rows")
        try:
            part[:] = np.loadtxt(block, layout, comments=None, ndmin=1)
        except ValueError:
            bad += _parse_by_value(block, part)
    can_mark = any(layout[index].kind == "f" for index in range(width))
    if bad > (count // 2 if can_mark else 0):
        raise ValueError(f"{bad:,} of {count:,} {name} rows do not fit the header")
    return table


def _parse_by_value(lines: list[str], table: np.ndarray) -> int:
    """Returns how many rows are bad."""
    names = table.dtype.names or ()
    values = np.full((len(lines), len(names)), np.nan)
    bad = np.ones(len(lines), bool)
    for row, line in enumerate(lines):
        if len(words := line.partition(" #")[0].split()) == len(names):
            numbers = [_number(word) for word in words]
            if None not in numbers:
                values[row], bad[row] = numbers, False
    for name, column in zip(names, values.T, strict=True):
        if table.dtype[name].kind != "f":
            limits = np.iinfo(table.dtype[name])
            bad |= ~((limits.min <= column) & (column <= limits.max) & (column == column.round()))
    with np.errstate(over="ignore"):
        for name, column in zip(names, values.T, strict=True):
            table[name] = np.where(bad, np.nan if table.dtype[name].kind == "f" else 0, column)
    return int(bad.sum())


def _number(word: str) -> float | None:
    """Also with a decimal comma, and in the ways that Windows prints infinities and NaNs."""
    word = word.lower()
    if "#inf" in word:
        return -math.inf if word.startswith("-") else math.inf
    if "nan" in word or "#ind" in word:
        return math.nan
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return None

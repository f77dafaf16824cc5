"""Reading columns and colours out of the structured arrays that PLY elements are stored in."""

from collections.abc import Callable, Sequence

import numpy as np

_CACHED_ROWS = 4096  # a block stays in the cache while its columns are picked
_CHANNELS = [
    [prefix + channel for channel in channels]
    for prefix in ("", "diffuse_")
    for channels in (("red", "green", "blue"), "rgb")
]
_BRIGHTEST_FRACTION = 8  # floats that pass 1 by less are bright colours, and not dark bytes


def field_names(table: np.ndarray) -> tuple[str, ...]:
    """Returns the names of a table's columns."""
    return table.dtype.names or ()


def columns(table: np.ndarray, names: Sequence[str], dtype: type = np.float32) -> np.ndarray:
    """Returns the named columns side by side, [rows, names]."""
    result = np.empty((len(table), len(names)), dtype)
    column_picker(table.dtype, names, dtype)(table, result)
    return result


def column_picker(
    layout: np.dtype, names: Sequence[str], dtype: type = np.float32
) -> Callable[[np.ndarray, np.ndarray], None]:
    """Returns a function that copies a table's named columns into an array [rows, names]."""
    known = {str(name): field for name, field in (layout.fields or {}).items()}
    kind, fields = np.dtype(dtype), [known[name] for name in names]
    places = np.array([field[1] // kind.itemsize for field in fields], np.intp)
    is_matrix = layout.itemsize % kind.itemsize == 0 and all(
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
    """Returns the red, green and blue columns as [rows, 3] from 0 to 1, if there are any."""
    spelled = {name.lower(): name for name in reversed(field_names(table))}
    for channels in _CHANNELS:
        if set(channels) <= spelled.keys():
            names = [spelled[channel] for channel in channels]
            colors = np.nan_to_num(columns(table, names), posinf=0, neginf=0)
            return (colors / white_level(colors, table.dtype[names[0]])).clip(0, 1)
    return None


def white_level(colors: np.ndarray, stored_as: np.dtype) -> int:
    """Returns the value that means white: 1, 255 or 65,535. A single wild float does not decide."""
    if stored_as.kind != "f":
        return 65535 if colors.max(initial=0) > 255 else 255
    peak = np.quantile(colors, 0.999, method="lower") if colors.size else 0
    if peak <= 1 or (peak <= _BRIGHTEST_FRACTION and (colors % 1).any()):
        return 1
    return 65535 if peak > 255 * _BRIGHTEST_FRACTION else 255

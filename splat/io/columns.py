"""Reading columns and colours out of the structured arrays that PLY elements are stored in."""

from collections.abc import Sequence
from typing import Any, cast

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


def columns(
    table: np.ndarray, names: Sequence[str], dtype: type = np.float32, out: np.ndarray | None = None
) -> np.ndarray:
    """Returns the named columns side by side, [rows, names]."""
    kind, layout = np.dtype(dtype), table.dtype
    out = np.empty((len(table), len(names)), kind) if out is None else out
    fields = [cast(Any, layout.fields)[name] for name in names]
    size = kind.itemsize
    if layout.itemsize % size == 0 and all(f[0] == kind and f[1] % size == 0 for f in fields):
        matrix = np.ascontiguousarray(table)[:, None].view(kind)
        places = np.array([field[1] // size for field in fields], np.intp)
        return matrix.take(places, 1, out, "wrap")  # the usual mode would go through a copy
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(table), _CACHED_ROWS):
            some = slice(start, start + _CACHED_ROWS)
            for index, name in enumerate(names):
                out[some, index] = table[name][some]
    return out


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

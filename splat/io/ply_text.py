"""The rows of an ASCII PLY element. One that cannot be read does not cost the others."""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np

_BLOCK_ROWS = 4096  # a block with a bad row in it is parsed again, value by value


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

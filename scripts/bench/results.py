"""The tables that the benchmarks yield, and the plots that they write."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...codec.run.plots import Point, chart
from ...splat.io.atomic import atomic_file

Row = dict[str, Any]
Tables = Iterator[tuple[str, list[Row]]]  # each has a title
ERROR = "against the source (dB)"


def write_plot(
    path: Path,
    title: str,
    labels: tuple[str, str],
    points: Iterable[tuple[str, float, float]],
    log_x: bool = False,
) -> None:
    """Writes an SVG. Each point is the name of its line, its x and its y."""
    lines: dict[str, list[Point]] = {}
    for name, x, y in points:
        lines.setdefault(name, []).append((x, y))
    with atomic_file(path) as file:
        file.write(chart(title, labels, lines, log_x=log_x).encode(errors="replace"))

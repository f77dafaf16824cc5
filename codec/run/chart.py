"""A plot of points and lines, as a self-contained SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

Point = tuple[float, float]

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 60, 510, 40, 350  # of the axes; the legend is to their right
MAX_MARKS = 40  # a longer series is a plain curve
# Okabe and Ito's, which colour-blind readers can tell apart.
COLORS = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000"


class _Axis:
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        rough = (max(values) - min(values)) / 8 or 1.0
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first, last = math.floor(min(values) / step), math.floor(max(values) / step) + 1
        self.ticks = [step * index for index in range(first, last + 1)]
        self._start, self._end = start, end

    def at(self, value: float) -> float:
        return round(self._start + self._share(value) * (self._end - self._start), 1)

    def _share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class _LogAxis(_Axis):
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        first, last = (math.floor(math.log10(pick(values))) for pick in (min, max))
        marks = [factor * 10.0**power for power in range(first, last + 2) for factor in (1, 3)]
        low = max(mark for mark in marks if mark <= min(values))
        high = min(mark for mark in marks if mark > max(values))
        self.ticks = [mark for mark in marks if low <= mark <= high]
        self._start, self._end = start, end

    def _share(self, value: float) -> float:
        return math.log(value / self.ticks[0], self.ticks[-1] / self.ticks[0])


def chart(
    title: str,
    labels: tuple[str, str],
    series: Mapping[str, Sequence[Point]],
    *,
    log_x: bool = False,
) -> str:
    """A series of several points is joined by a line. One that has no name needs no legend."""
    width = WIDTH if any(series) else RIGHT + 30
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)
    across, up = (_LogAxis if log_x else _Axis)(xs, LEFT, RIGHT), _Axis(ys, BOTTOM, TOP)
    middle = (LEFT + RIGHT) / 2
    parts = [_text(middle, 22, title), _text(middle, BOTTOM + 38, labels[0])]
    parts.append(f'<g transform="rotate(-90)">{_text(-(TOP + BOTTOM) / 2, 14, labels[1])}</g>')
    for tick in across.ticks:
        x = across.at(tick)
        parts += _line([(x, TOP), (x, BOTTOM)], "#ddd"), _text(x, BOTTOM + 18, f"{tick:,.10g}")
    for tick in up.ticks:
        y = up.at(tick)
        parts += (
            _line([(LEFT, y), (RIGHT, y)], "#ddd"),
            _text(LEFT - 6, y + 4, f"{tick:,.10g}", "end"),
        )
    for index, (name, points) in enumerate(series.items()):
        color, row = COLORS[index % len(COLORS)], TOP + 10 + 22 * index
        placed = [(across.at(x), up.at(y)) for x, y in sorted(points)]
        parts.append(_line(placed, color))
        marks = placed if len(placed) <= MAX_MARKS else []
        if name:
            parts.append(_text(RIGHT + 32, row + 4, name, "start"))
            marks = [*marks, (RIGHT + 20, row)]
        for x, y in marks:
            parts.append(f'<circle cx="{x}" cy="{y}" r="4" fill="{color}"/>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}"'
    font = 'font-family="sans-serif" font-size="13">'
    paper = f'<rect width="{width}" height="{HEIGHT}" fill="#fff"/>'
    return "\n".join([f"{head} {font}", paper, *parts, "</svg>\n"])


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'


def _line(points: Sequence[Point], color: str) -> str:
    listed = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{listed}" fill="none" stroke="{color}"/>'

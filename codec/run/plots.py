"""Self-contained SVG plots: charts, and maps of a capture's cameras among its points."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from html import escape

import numpy as np
from PIL import Image

from ...splat import Capture
from .gallery import data_url

Point = tuple[float, float]

WIDTH, HEIGHT = 720, 400
LEFT, RIGHT, TOP, BOTTOM = 60, 510, 40, 350  # of the axes; the legend is to their right
MAX_MARKS = 40  # a longer series is a plain curve
# Okabe and Ito's, which colour-blind readers can tell apart.
COLORS = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000"


MAP_WIDTH, MAP_HEIGHT = 540, 400
MARGIN = 1.15
MAX_POINTS = 60_000
BULK = 5, 95  # percentiles of the points that stay in the picture; the rest are the far backdrop
MAX_REACH = 8  # and they widen it to no more than this many times the cameras' spread
WEDGE = 13  # pixels from a camera to the end of its mark
CAMERA_COLORS = {"trained on": "#0072b2", "held out": "#e69f00", "worst": "#c4161c"}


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
    """Returns a chart in which each series is joined by a line. Those with names get a legend."""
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


def camera_layout(
    capture: Capture, worst: Collection[str], redact: Callable[[str], str]
) -> dict[str, str]:
    """Returns two maps of the cameras and the seed points, by the direction that each is seen
    from. `redact` is applied to the cameras' names."""
    positions = np.array([view.camera.position for view in capture.views])
    up = np.array(capture.up)
    # The cameras' longest level spread runs across the page.
    level = np.linalg.svd(up[None])[2][1:]
    flat = (positions - positions.mean(axis=0)) @ level.T
    right = np.linalg.eigh(flat.T @ flat)[1][:, 1] @ level
    away = np.cross(up, right)
    if np.mean([view.camera.rotation[2] @ away for view in capture.views]) < 0:
        right, away = -right, -away
    planes = {"From above": (right, -away), "From the side": (right, -up)}
    return {
        title: _camera_map(capture, np.array(axes), positions, worst, redact)
        for title, axes in planes.items()
    }


def _camera_map(
    capture: Capture,
    axes: np.ndarray,
    positions: np.ndarray,
    worst: Collection[str],
    redact: Callable[[str], str],
) -> str:
    """`axes` [2, 3] are the page's right and down."""
    stride = len(capture.points) // MAX_POINTS + 1
    cameras, points = positions @ axes.T, capture.points[::stride] @ axes.T
    low, high = cameras.min(axis=0), cameras.max(axis=0)
    if len(points):
        reach = MAX_REACH * float(np.ptp(positions, axis=0).max()) or np.inf
        bulk = np.percentile(points, BULK, axis=0).clip(low - reach, high + reach)
        low, high = np.minimum(low, bulk[0]), np.maximum(high, bulk[1])
    size = np.array([MAP_WIDTH, MAP_HEIGHT])
    unit = MARGIN * float(((high - low) / size).max()) or 1.0
    cameras, points = ((p - (low + high) / 2) / unit + size / 2 for p in (cameras, points))

    paper = np.full((MAP_HEIGHT, MAP_WIDTH, 3), 255, np.uint8)
    inside = ((points >= 0) & (points < size)).all(axis=1)
    x, y = points[inside].astype(int).T
    paper[y, x] = capture.point_colors[::stride][inside] * 0.8  # so that white ones show
    cloud = data_url(Image.fromarray(paper), "png")
    marks: dict[str, list[str]] = {role: [] for role in CAMERA_COLORS}
    for view, place in zip(capture.views, cameras, strict=True):
        role = "worst" if view.name in worst else "held out" if view.held_out else "trained on"
        ahead = WEDGE * axes @ view.camera.rotation[2]
        aside = 0.4 * np.array([-ahead[1], ahead[0]])
        ends = place + ahead + aside, place + ahead - aside
        corners = " ".join(f"{x:.1f},{y:.1f}" for x, y in ends)
        x, y = place.round(1)
        marks[role].append(
            f'<g><title>{escape(redact(view.name))}</title><circle cx="{x}" cy="{y}" r="2.2"/>'
            f'<polygon points="{x},{y} {corners}" fill-opacity=".3"/></g>'
        )
    groups = "".join(
        f'<g fill="{CAMERA_COLORS[role]}">{"".join(marks[role])}</g>' for role in CAMERA_COLORS
    )
    backdrop = f'<image href="{cloud}" width="{MAP_WIDTH}" height="{MAP_HEIGHT}"/>'
    return f'<svg viewBox="0 0 {MAP_WIDTH} {MAP_HEIGHT}" class="layout">{backdrop}{groups}</svg>'

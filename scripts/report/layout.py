"""The cameras among the seed points, from above and from the side, as SVG."""

from collections.abc import Collection
from html import escape

import numpy as np
from PIL import Image

from ...splat import Capture
from .gallery import data_url
from .redaction import Redact

WIDTH, HEIGHT = 540, 400
MARGIN = 1.15
MAX_POINTS = 60_000
BULK = 5, 95  # percentiles of the points that stay in the picture; the rest are the far backdrop
MAX_REACH = 8  # and they widen it to no more than this many times the cameras' spread
WEDGE = 13  # pixels from a camera to the end of its mark
COLORS = {"trained on": "#0072b2", "held out": "#e69f00", "worst": "#c4161c"}


def camera_layout(capture: Capture, worst: Collection[str], redact: Redact) -> dict[str, str]:
    """By the direction that each is seen from."""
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
        title: _picture(capture, np.array(axes), positions, worst, redact)
        for title, axes in planes.items()
    }


def _picture(
    capture: Capture,
    axes: np.ndarray,
    positions: np.ndarray,
    worst: Collection[str],
    redact: Redact,
) -> str:
    """`axes` [2, 3] are the page's right and down."""
    stride = len(capture.points) // MAX_POINTS + 1
    cameras, points = positions @ axes.T, capture.points[::stride] @ axes.T
    low, high = cameras.min(axis=0), cameras.max(axis=0)
    if len(points):
        reach = MAX_REACH * float(np.ptp(positions, axis=0).max()) or np.inf
        bulk = np.percentile(points, BULK, axis=0).clip(low - reach, high + reach)
        low, high = np.minimum(low, bulk[0]), np.maximum(high, bulk[1])
    size = np.array([WIDTH, HEIGHT])
    unit = MARGIN * float(((high - low) / size).max()) or 1.0
    cameras, points = ((p - (low + high) / 2) / unit + size / 2 for p in (cameras, points))

    paper = np.full((HEIGHT, WIDTH, 3), 255, np.uint8)
    inside = ((points >= 0) & (points < size)).all(axis=1)
    x, y = points[inside].astype(int).T
    paper[y, x] = capture.point_colors[::stride][inside] * 0.8  # so that white ones show
    cloud = data_url(Image.fromarray(paper), "png")
    marks: dict[str, list[str]] = {role: [] for role in COLORS}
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
    groups = "".join(f'<g fill="{COLORS[role]}">{"".join(marks[role])}</g>' for role in COLORS)
    backdrop = f'<image href="{cloud}" width="{WIDTH}" height="{HEIGHT}"/>'
    return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" class="layout">{backdrop}{groups}</svg>'

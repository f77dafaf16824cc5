"""A plot's points, in bounded memory."""

import numpy as np

MAX_POINTS = 400


class Curve:
    """Thins out evenly as the steps go on, and always ends with the latest value."""

    def __init__(self) -> None:
        self.latest: tuple[int, float] | None = None
        self._points: list[tuple[int, float]] = []
        self._gap = 1

    def add(self, step: int, value: float) -> None:
        self.latest = step, value
        if self._points and step < self._points[-1][0] + self._gap:
            return
        self._points.append(self.latest)
        if len(self._points) > MAX_POINTS:
            self._points = self._points[::2]
            self._gap = (step - self._points[0][0]) // len(self._points) + 1

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Steps and values."""
        points = dict([*self._points, *([self.latest] if self.latest else [])])
        return np.array(list(points), np.float64), np.array(list(points.values()), np.float64)

"""A scene on its way into a format that cannot hold everything, and the account of what is lost."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...splat.gaussians import Gaussians
from ..memory_needs import require_room_to_write
from .prominence import Prominence
from .splat_rows import SceneWarning, SplatRows


class Losses:
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, loss: str) -> None:
        """`loss` follows the format's name in a sentence: "drops ...", "clamps ..."."""
        self.notes.append(loss)

    def clamped(
        self, values: np.ndarray, low: float, high: float, what: str, slack: float = 0.0
    ) -> np.ndarray:
        """Values [N, ...] within the limits. Those beyond by no more than `slack` go unreported."""
        if not values.size or (low <= values.min() and values.max() <= high):
            return values
        beyond = (values < low - slack) | (values > high + slack)
        if count := beyond.reshape(len(values), -1).any(axis=1).sum():
            self.note(f"clamps the {what} of {_some(count, len(values))} to {low:.3g}..{high:.3g}")
        return values.clip(low, high)

    def up_to_degree(self, rows: SplatRows, degree: int) -> SplatRows:
        if rows.degree > degree:
            self.note(f"drops view-dependent colour (SH) above degree {degree}, of {rows.degree}")
        return replace(rows, sh=rows.sh[:, : (degree + 1) ** 2])

    def drawn_in(self, rows: SplatRows, prominence: Prominence, reach: float) -> SplatRows:
        factors = prominence.shrinkage(reach)
        if not (count := (factors < 1).sum()):
            return rows
        self.note(f"draws {_some(count, len(rows))} nearer, to within {reach:.3g}")
        return prominence.drawn_in(rows, factors)


@contextmanager
def exporting(path: Path, name: str, scene: Gaussians) -> Iterator[tuple[SplatRows, Losses]]:
    """Yields the drawable Gaussians. Once the file is written, one warning lists all losses."""
    require_room_to_write(path, name, len(scene), scene.sh_degree)
    losses = Losses()
    yield SplatRows.of(scene).finite(path, losses.note), losses
    if losses.notes:
        message = f"{path}: writing {name} {'; '.join(losses.notes)}."
        warnings.warn(message, SceneWarning, stacklevel=5)


def _some(count: int, total: int) -> str:
    return f"{count:,} of {total:,} Gaussians"

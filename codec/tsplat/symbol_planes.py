"""A chunk's quantised positions, shapes and base colours, and their bytes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...raster.packed import GROUP, SYMBOLS
from .planes import Planes, folded, planes_of, unfolded

_WHOLE = 2.0**24


@dataclass(frozen=True, eq=False)
class Symbols:
    """G whole groups of Gaussians."""

    spacings: np.ndarray  # [G] float32: of each group's grid of positions
    places: np.ndarray  # [3, G, GROUP] int32: see `places_of`
    steps: np.ndarray  # [SYMBOLS] float32
    symbols: np.ndarray  # [SYMBOLS, G * GROUP] int16

    @cached_property
    def means(self) -> np.ndarray:
        """[3, G * GROUP] float32."""
        cells = self.places.astype(np.float64)
        far = np.abs(cells) >= _WHOLE
        exponents, mantissas = np.divmod(np.abs(cells[far]), _WHOLE / 2)
        cells[far] = np.copysign((mantissas + _WHOLE / 2) * np.exp2(exponents - 1), cells[far])
        with np.errstate(over="ignore"):
            means = (cells * self.spacings[:, None]).astype(np.float32)
        return means.reshape(3, -1)

    def planes(self) -> list[np.ndarray]:
        biases = np.median(self.symbols[:, ::7], axis=1).astype(np.int16)
        centred = self.symbols - biases[:, None]
        changes = np.diff(centred, prepend=np.int16(0))
        chained = _bits(changes) < _bits(centred)
        lead = self.steps, biases, chained.astype(np.uint8), self.spacings
        moves = np.diff(self.places, prepend=np.int32(0))
        streams = *moves, *np.where(chained[:, None], changes, centred)
        head = np.concatenate([plane for numbers in lead for plane in planes_of(numbers)])
        return [head, *(plane for stream in streams for plane in planes_of(folded(stream)))]

    @staticmethod
    def read(planes: Planes, groups: int) -> "Symbols":
        steps, biases, chained = (planes.take(SYMBOLS, kind) for kind in ("f4", "i2", "u1"))
        spacings = planes.take(groups, "f4")
        if not (
            ((steps > 0) & (steps <= 1)).all() and ((spacings > 0) & (spacings < np.inf)).all()
        ):
            raise ValueError("has a step that is out of range")
        count = groups * GROUP
        moves = np.stack([unfolded(planes.take(count, "u4")) for _ in range(3)])
        symbols = np.stack([unfolded(planes.take(count, "u2")) for _ in range(SYMBOLS)])
        symbols[chained > 0] = symbols[chained > 0].cumsum(1, np.int16)
        places = moves.reshape(3, groups, GROUP).cumsum(2, np.int32)
        return Symbols(spacings, places, steps, symbols + biases[:, None])


def places_of(cells: np.ndarray) -> np.ndarray:
    """Whole numbers up to 2^24, and past that as coarse as a float32 is, so any outlier fits."""
    places = np.rint(cells)
    far = np.abs(cells) >= _WHOLE
    fractions, exponents = np.frexp(np.abs(cells[far]))
    places[far] = np.copysign(
        np.floor(fractions * _WHOLE) + (exponents - 24) * (_WHOLE / 2), cells[far]
    )
    return places.astype(np.int32)


def _bits(streams: np.ndarray) -> np.ndarray:
    """Rises with the cost of coding each row."""
    return np.log(np.abs(streams[:, ::5].astype(np.float32)) + 1).mean(1)

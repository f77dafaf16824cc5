"""The blend's working memory. Keep in step with BlendJob in blend.cuh."""

from typing import Any, NamedTuple

from .device import Struct
from .recording import Recording

FINE_SIZE = 8
SEGMENT_CLASSES = 16
# The limits are for each place that a fine tile has in a macro-tile.
MOST_UNITS = 1024
MOST_SPARES = 2048  # with more than this, the card is full of segments anyway


class BlendBuffers(NamedTuple):
    """How many of each thing there are at each of `places`."""

    places: int
    heads: int
    units: int
    spares: int  # checkpoints, at which long lists are cut into segments

    @staticmethod
    def of(places: int, tiles: int, batches: int, has_long_lists: bool) -> "BlendBuffers":
        """For that many macro-tiles, whose entries would fill that many batches."""
        units = min(batches, MOST_UNITS) if has_long_lists else 0
        return BlendBuffers(places, tiles, units, min(2 * batches, MOST_SPARES))

    @property
    def segments(self) -> int:
        return self.heads + self.units + self.spares

    def fields(self, recording: Recording, channels: int, differentiable: bool) -> tuple[Any, ...]:
        """Sets the memory aside, and returns BlendJob's fields from `segments` on."""
        units, segments, spares = self.places * self.units, Struct(None, None, 0, 0), 0
        if differentiable:
            count, spares = self.places * self.segments, self.places * self.spares
            lists = recording.buffers((4 * count, SEGMENT_CLASSES * count))
            segments = Struct(*lists, self.segments, self.spares)
        checkpoints = (units + spares) * (1 + channels) * FINE_SIZE**2
        return segments, *recording.buffers((checkpoints, 4 * units, 2 * units)), units

"""The memory that reading and writing each scene format takes, and refusing what would not fit."""

from dataclasses import dataclass
from pathlib import Path

from ..splat.io.memory import require_room
from .refusals import gaussian_bytes, require_room_for_claim


@dataclass(frozen=True)
class Need:
    """For each Gaussian at the peak, the scene's own floats included."""

    copies: float  # of those floats
    more_bytes: int  # whatever the degree
    fixed_bytes: float = 0  # once, whatever the count

    def of(self, count: int, degree: int) -> float:
        return count * (self.copies * gaussian_bytes(degree) + self.more_bytes) + self.fixed_bytes


# By the formats' names. Fitted to the peaks of resident memory at SH degrees 0 and 3, rounded up.
READING = {
    "PLY": Need(1, 0),
    "compressed PLY": Need(1.9, 100),
    "SPZ": Need(2.4, 50),
    "SOG": Need(1.25, 70),
    "glTF": Need(2.9, 50),
    ".splat": Need(1, 70),
    ".tsplat": Need(1.1, 90),
}
WRITING = {
    "PLY": Need(1, 0),
    "compressed PLY": Need(1.3, 260),
    "SPZ": Need(3.3, 110),
    "SOG": Need(1.3, 230, fixed_bytes=150e6),
    "glTF": Need(2, 120),
    ".splat": Need(1, 150),
    ".tsplat": Need(1.15, 410),
}
_COMPARING = Need(2, 150)  # two scenes, and the drawing of one
_WRITE_LESS = "Write .ply, drop view-dependent colour with --sh-degree, or use a larger machine."


def require_room_to_read(path: Path, name: str, count: int, degree: int) -> None:
    require_room_for_claim(path, count, READING[name].of(count, degree))


def require_room_to_write(path: Path, name: str, count: int, degree: int) -> None:
    require_room(path, f"coding {count:,} Gaussians", WRITING[name].of(count, degree), _WRITE_LESS)


def require_room_to_convert(path: Path, name: str, count: int, degree: int) -> None:
    """Writing it, then reading it back beside its source, and then drawing both."""
    beside = Need(READING[name].copies + 1, READING[name].more_bytes)
    needed = max(need.of(count, degree) for need in (WRITING[name], beside, _COMPARING))
    remedy = "Split the scene, or use a larger machine."
    require_room(path, f"converting {count:,} Gaussians", needed, remedy)

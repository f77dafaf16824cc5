"""What `tilesplat bench` was asked to measure."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_SECONDS = 20.0


@dataclass(frozen=True)
class BenchOptions:
    """Named after the flags. None means not given."""

    suite: str
    capture: Path | None
    scene: Path | None
    time: list[float] | None
    steps: int | None
    downscale: float | None
    frames: int | None
    photos: int | None
    only: list[str]
    higs: Path | None
    compare: list[Path]
    kernels: bool
    workers: int | None
    plot: Path | None
    json: Path | None

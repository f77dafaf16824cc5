"""What a user chooses about a run."""

import math
from dataclasses import dataclass

from ..errors import InputError

MAX_SH_DEGREE = 3
MAX_GAUSSIANS = 1 << 28


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The schedule fits `steps` or `seconds`; with both, whichever runs out first."""

    steps: int | None = None
    seconds: float | None = None
    max_gaussians: int | None = None  # None: as many as the budget can train well
    sh_degree: int = 3
    seed: int = 0
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        if self.steps is None and self.seconds is None:
            raise InputError("settings", "the run has no budget.", "Give steps or seconds.")
        _check("steps", self.steps, 1, 1 << 31)
        _check("time", self.seconds, 0.001, 1e9)
        _check("max-gaussians", self.max_gaussians, 1, MAX_GAUSSIANS)
        _check("sh-degree", self.sh_degree, 0, MAX_SH_DEGREE)
        _check("seed", self.seed, 0, math.inf)
        for channel in self.background:
            _check("background", channel, 0, 1)


def _check(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        bounds = f"at least {low}" if high > 1e8 and not value > high else f"{low} to {high}"
        raise InputError(name, f"{value} is out of range.", f"Give a value of {bounds}.")

"""What a user chooses about a run."""

from dataclasses import dataclass
from numbers import Real

from ..errors import InputError

MAX_SH_DEGREE = 3
MAX_GAUSSIANS = 1 << 33
_LIMITS = (
    ("steps", "--steps", int, 1, 10**9),
    ("seconds", "--time", float, 0.001, 10**9),
    ("max_gaussians", "--max-gaussians", int, 1, MAX_GAUSSIANS),
    ("sh_degree", "--sh-degree", int, 0, MAX_SH_DEGREE),
    ("seed", "--seed", int, 0, 2**64 - 1),
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The schedule fits `steps` or `seconds`; with both, whichever runs out first."""

    steps: int | None = None
    seconds: float | None = None
    max_gaussians: int | None = None  # None: as many as the budget can train well
    sh_degree: int = 3
    seed: int = 0
    background: tuple[float, float, float] = (0.0, 0.0, 0.0)
    # The remedies of docs/training.md. None: only if the capture shows the flaw.
    exposure: bool | None = None
    refine_poses: bool | None = None
    sky: bool | None = None
    antialiased: bool | None = None  # None: as the scene that the run starts from, or else not
    surface: bool = False  # draws the Gaussians onto surfaces: docs/mesh.md

    def __post_init__(self) -> None:
        if self.steps is None and self.seconds is None:
            raise InputError("settings", "the run has no budget.", "Give steps or seconds.")
        for name, flag, kind, low, high in _LIMITS:
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _checked(flag, value, kind, low, high))
        for name in "exposure", "refine_poses", "sky", "antialiased":
            if (value := getattr(self, name)) not in (None, True, False):
                flag = "--" + name.replace("_", "-")
                raise InputError(flag, f"{value!r} is no switch.", "Give True, False or None.")
            object.__setattr__(self, name, None if value is None else bool(value))
        if self.surface not in (True, False):
            raise InputError("--surface", f"{self.surface!r} is no switch.", "Give True or False.")
        object.__setattr__(self, "surface", bool(self.surface))
        if len(self.background) != 3:
            raise InputError(
                "--background", "it is not three numbers.", "Give red, green and blue."
            )
        color = tuple(_checked("--background", channel, float, 0, 1) for channel in self.background)
        object.__setattr__(self, "background", color)


def _checked(flag: str, value: float, kind: type, low: float, high: float) -> float:
    """As a plain int or float, whatever kind of number it was."""
    is_number = isinstance(value, Real)
    if not (is_number and low <= value <= high) or kind(value) != value:
        number = "a whole number" if kind is int else "a number"
        raise InputError(
            flag, f"{value!r} is out of range.", f"Give {number} from {low} to {high:,}."
        )
    return kind(value)

"""The flags that define a training run. A checkpoint keeps them, so `--resume` needs none."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...splat.errors import InputError
from ...splat.train.settings import Settings
from ..flags.vectors import COLORS, Vector
from .presets import PRESETS

# These may differ when resuming. The capture may have moved, and the trainer checks its content.
_CHANGEABLE = ("capture", "steps", "time", "up", "backend")
_DEFAULTS = {"preset": "standard", "sh_degree": 3, "seed": 0, "background": COLORS["black"]}


@dataclass(frozen=True)
class RunOptions:
    """Named after the flags. None means not given."""

    capture: str | None = None
    demo: bool | None = None
    preset: str | None = None
    steps: int | None = None
    time: float | None = None
    max_gaussians: int | None = None
    downscale: float | None = None
    sh_degree: int | None = None
    eval: bool | None = None
    seed: int | None = None
    background: Vector | None = None
    up: Vector | None = None
    init: str | None = None
    backend: str | None = None
    exposure: bool | None = None
    refine_poses: bool | None = None
    antialiased: bool | None = None
    sky: bool | None = None
    surface: bool | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def value(self, name: str) -> Any:
        return self.given().get(name, _DEFAULTS.get(name))

    def loading(self) -> dict[str, Any]:
        """The arguments of `load_capture` and `summarize_capture` that the flags decide."""
        full_size = self.downscale is None
        return {
            "downscale": 1 if self.downscale is None else self.downscale,
            "max_side": PRESETS[self.value("preset")].max_side if full_size else None,
            "hold_out": bool(self.eval),
        }

    def resuming(self, saved: object, checkpoint: Path) -> "RunOptions":
        """The saved options, with the changes that these ask for and that a run can take."""
        with refusing_saved_flags(checkpoint):
            before = _checked(saved)
        for name, value in self.given().items():
            if name not in _CHANGEABLE and value != (was := before.value(name)):
                flag = "--" + name.replace("_", "-")
                was = ",".join(f"{x:g}" for x in was) if isinstance(was, tuple) else was
                started = f"without {flag}" if was is None else f"with {flag} {was}"
                remedy = f"Leave {flag} out, or start again with --overwrite."
                raise InputError(checkpoint, f"this run was started {started}.", remedy)
        if self.steps is not None or self.time is not None:
            before = replace(before, steps=None, time=None)
        return replace(before, **self.given())


@contextmanager
def refusing_saved_flags(path: Path) -> Iterator[None]:
    """For a ValueError in the block. The user gave no such flag, so the file is named instead."""
    try:
        yield
    except ValueError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        remedy = "Restore it from a copy, or start again with --overwrite."
        raise InputError(path, f"its flags are damaged: {cause}.", remedy) from error


def _checked(saved: object) -> RunOptions:
    import msgspec  # not for --help

    options = msgspec.convert(saved, RunOptions)
    numbers = {name: options.value(name) for name in ("sh_degree", "seed", "background")}
    steps = 1 if options.steps is None else options.steps
    Settings(steps=steps, seconds=options.time, max_gaussians=options.max_gaussians, **numbers)
    sound = {
        "preset": options.value("preset") in PRESETS,
        "downscale": options.downscale is None or 1 <= options.downscale < math.inf,
        "up": options.up is None or 1e-9 < math.hypot(*options.up) < 1e9,
    }
    if wrong := next((name for name in sound if not sound[name]), None):
        raise ValueError(f"--{wrong} is {options.value(wrong)!r}")
    return options

"""The options that define a run. Its checkpoint stores them, so that resuming needs none."""

import math
import os
from dataclasses import dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec

from ...splat.errors import InputError, argument, require_within
from ...splat.gaussians import Vector
from ...splat.train.densify.strategies import Strategy, get_strategy
from ...splat.train.hyperparameters import Hyperparameters
from ...splat.train.settings import Settings

DEMO_SECONDS = 45.0
# Checkpoints store the options under their flags' names, and these three differ from Python's.
_STORED_NAMES = {"seconds": "time", "hold_out": "eval", "start": "init"}
_PATHS = "capture", "start", "config"
_SWITCHES = "demo", "hold_out", "surface", "lpips"  # for these, False is the same as not given


@dataclass(frozen=True)
class Preset:
    steps: int  # unless `steps` or `seconds` is given
    max_side: int  # larger pictures are shrunk to fit this, unless `downscale` is given
    frame_steps: int = 0  # for each frame of a video after the first


SCENE_PRESETS = {
    "draft": Preset(steps=3_000, max_side=1024),
    "standard": Preset(steps=15_000, max_side=2048),
    "best": Preset(steps=50_000, max_side=4096),
}
VIDEO_PRESETS = {
    "draft": Preset(steps=1_000, max_side=720, frame_steps=40),
    "standard": Preset(steps=3_000, max_side=1440, frame_steps=90),
    "best": Preset(steps=20_000, max_side=2880, frame_steps=600),
}


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options that scenes and videos share. None means that one is not given."""

    capture: str | None = None
    preset: str | None = None
    steps: int | None = None
    seconds: float | None = None
    max_gaussians: int | None = None
    downscale: float | None = None
    sh_degree: int | None = None
    hold_out: bool | None = None
    lpips: bool | None = None
    seed: int | None = None
    background: Vector | None = None
    up: Vector | None = None
    backend: str | None = None
    strategy: str | None = None
    config: str | None = None  # a file of hyperparameters; the checkpoint holds their values

    PRESETS: ClassVar[dict[str, Preset]]
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "preset": "standard",
        "sh_degree": 3,
        "seed": 0,
        "background": (0.0, 0.0, 0.0),
        "backend": "auto",
        "strategy": "default",
    }
    # These may differ when resuming. The capture and the config may have moved; their content is
    # checked instead.
    CHANGEABLE: ClassVar = {"capture", "steps", "seconds", "up", "backend", "lpips", "config"}

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Takes a caller's keywords. Paths become absolute, so that the run resumes from any
        working folder."""
        names = [field.name for field in fields(cls)]
        if unknown := given.keys() - names:
            raise TypeError(f"{min(unknown)!r} is not among the options: {', '.join(names[1:])}")
        for name, value in given.items():
            if name in _PATHS and value is not None:
                if not isinstance(value, str | os.PathLike):
                    cause = f"it is a {type(value).__name__}, and a run stores its file's path."
                    raise InputError(argument(name), cause, "Give the path.")
                given[name] = str(Path(value).expanduser().absolute())
            elif name in _SWITCHES:
                given[name] = bool(value) or None
            elif isinstance(value, Strategy):  # only a name is stored; an object is given again
                given[name] = None
        return cls(**given)

    def __post_init__(self) -> None:
        """Checks the values, and turns numbers of any kind into plain ones, which JSON can hold."""
        if self.value("preset") not in self.PRESETS:
            remedy = f"Choose from {', '.join(self.PRESETS)}."
            raise InputError(argument("preset"), f"there is no preset {self.preset!r}.", remedy)
        get_strategy(self.value("strategy"))
        plain = vars(self.settings()) | {"downscale": _factor(self.downscale), "up": _axis(self.up)}
        for name in self.given().keys() & plain.keys():
            object.__setattr__(self, name, plain[name])

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def value(self, name: str) -> Any:
        """Returns the option as it was given, or else its default."""
        return self.given().get(name, self.DEFAULTS.get(name))

    @property
    def chosen_preset(self) -> Preset:
        return self.PRESETS[self.value("preset")]

    def settings(self) -> Settings:
        values = {field.name: self.value(field.name) for field in fields(Settings)}
        if self.steps is None and self.seconds is None:
            values |= self._default_budget()
        return Settings(**{name: value for name, value in values.items() if value is not None})

    def hyperparameters(self, saved: Settings | None = None) -> Hyperparameters | None:
        """Reads the file `config`, if one is given. A run with `saved` settings keeps its own."""
        if self.config is None:
            return None
        found = Hyperparameters.read(self.config)
        for name, was in vars(saved.hyperparameters or Hyperparameters()).items() if saved else ():
            if getattr(found, name) != was:
                remedy = f"Leave {argument('config')} out, or {_start_again()}."
                raise InputError(self.config, f"this run was started with {name} = {was}.", remedy)
        return found

    def check_lpips(self) -> None:
        """A resumed run's options are checked only once the stored ones have joined them."""
        if self.lpips and not self.hold_out:
            remedy = f"Add {argument('hold_out', True)}."
            raise InputError(argument("lpips", True), "it scores held-out views.", remedy)

    def stored(self) -> dict[str, Any]:
        return {_STORED_NAMES.get(name, name): value for name, value in self.given().items()}

    def as_flags(self) -> list[str]:
        """Returns the options, without the capture, as the words of a command line."""
        words = []
        for name, value in replace(self, capture=None).stored().items():
            flag = ("--no-" if value is False else "--") + name.replace("_", "-")
            text = ",".join(f"{x:g}" for x in value) if isinstance(value, tuple) else str(value)
            words += [flag] if isinstance(value, bool) else [flag, text]
        return words

    def resuming(self, stored: object, checkpoint: Path, fixed: tuple[str, ...] = ()) -> Self:
        """Returns the `stored` options, with the changes that these ask for. Refuses a change that
        the run cannot take. `fixed` names those that a video's finished first frame rules out."""
        before = self._from_stored(stored, checkpoint)
        for name, value in self.given().items():
            if value == (was := before.value(name)):
                continue
            flag = argument(name)
            if name in fixed:
                cause = f"the first frame is finished, so {flag} cannot change."
            elif name not in self.CHANGEABLE:
                started = f"without {flag}" if was is None else f"with {argument(name, was)}"
                cause = f"this run was started {started}."
            else:
                continue
            raise InputError(checkpoint, cause, f"Leave {flag} out, or {_start_again()}.")
        if self.steps is not None or self.seconds is not None:
            before = replace(before, steps=None, seconds=None)
        return replace(before, **self.given())

    def _default_budget(self) -> dict[str, Any]:
        return {"steps": self.chosen_preset.steps}

    @classmethod
    def _from_stored(cls, stored: object, checkpoint: Path) -> Self:
        if isinstance(stored, dict):
            names = {field.name: _STORED_NAMES.get(field.name, field.name) for field in fields(cls)}
            stored = {name: stored.get(key) for name, key in names.items()}
        try:
            return msgspec.convert(stored, cls)
        except ValueError as error:  # the caller gave no such option, so the file is named instead
            cause = "its options are damaged: " + str(error).partition("\n")[0].rstrip(".")
            remedy = f"Restore it from a copy, or {_start_again()}."
            raise InputError(checkpoint, f"{cause}.", remedy) from error


@dataclass(frozen=True, kw_only=True)
class SceneOptions(RunOptions):
    demo: bool | None = None
    start: str | None = None
    exposure: bool | None = None
    refine_poses: bool | None = None
    antialiased: bool | None = None
    sky: bool | None = None
    surface: bool | None = None

    PRESETS: ClassVar[dict[str, Preset]] = SCENE_PRESETS

    @classmethod
    def of_settings(cls, settings: Settings) -> Self:
        """Returns the options that give these settings."""
        values = {field.name: getattr(settings, field.name, None) for field in fields(cls)}
        return cls.of(**{k: v for k, v in values.items() if v != cls.DEFAULTS.get(k)})

    def loading(self) -> dict[str, Any]:
        """Returns the keywords for `load_capture` and `CaptureSummary`."""
        return {
            "downscale": self.downscale or 1,
            "max_side": None if self.downscale else self.chosen_preset.max_side,
            "hold_out": bool(self.hold_out),
        }

    def _default_budget(self) -> dict[str, Any]:
        is_timed = self.demo and not self.preset
        return {"seconds": DEMO_SECONDS} if is_timed else super()._default_budget()


@dataclass(frozen=True, kw_only=True)
class VideoOptions(RunOptions):
    frames: int | None = None
    frame_steps: int | None = None

    PRESETS: ClassVar[dict[str, Preset]] = VIDEO_PRESETS
    # Every frame is stored, and SH degree 3 takes nearly four times the bytes of degree 0.
    DEFAULTS: ClassVar[dict[str, Any]] = RunOptions.DEFAULTS | {"sh_degree": 0}
    CHANGEABLE: ClassVar = RunOptions.CHANGEABLE | {"frames", "frame_steps"}
    BACKENDS: ClassVar[tuple[str, ...]] = "auto", "cpu", "cuda"  # those with fused kernels

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.given().keys() & {"frames", "frame_steps"}:
            require_within(name, getattr(self, name), 1, 10**9, whole=True)
            object.__setattr__(self, name, int(getattr(self, name)))
        if self.value("backend") not in self.BACKENDS:
            cause = f"a video cannot be trained on {self.backend!r}."
            raise InputError(argument("backend"), cause, f"Choose from {', '.join(self.BACKENDS)}.")


def _start_again() -> str:
    return f"start again with {argument('overwrite', True)}"


def _factor(downscale: Any) -> float | None:
    if downscale is None:
        return None
    if not (isinstance(downscale, Real) and 1 <= float(downscale) < math.inf):
        cause = f"{downscale!r} is not a factor of 1 or more."
        raise InputError(argument("downscale"), cause, "Try 1 or 2.")
    return float(downscale)


def _axis(up: Any) -> Vector | None:
    """Returns the direction at unit length. One that has it already keeps its exact bits."""
    if up is None:
        return None
    try:
        x, y, z = map(float, up)
    except (TypeError, ValueError):
        x = y = z = math.nan
    if not 1e-9 < (length := math.hypot(x, y, z)) < 1e9:
        remedy = "Give three numbers that are not all zero, such as (0, 0, 1)."
        raise InputError(argument("up"), f"{up!r} is no direction.", remedy)
    return (x, y, z) if math.isclose(length, 1) else (x / length, y / length, z / length)

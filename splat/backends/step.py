"""What the trainer hands to whoever draws and updates: one photo, and how to learn from it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch

from ...raster.records import Options
from ..camera import Camera
from ..datasets.capture import View
from ..gaussians import Vector
from .parameters import Parameters

CLIPPED = 0.98  # where a photo is this bright, the scene may be brighter; JPEG blurs the last bits


class LearningRates(NamedTuple):
    """In the order of math/adam.h."""

    mean: float  # per unit of depth
    quat: float
    log_scale: float
    logit: float
    color: float
    higher_sh: float
    beta1: float
    beta2: float
    size_exponent: float = 0.0  # a mean's rate also goes as its Gaussian's size to this power
    shrink: float = 0.0  # a drift of every axis, as a share of its rate

    def scaled(self, share: float) -> "LearningRates":
        rates = "mean", "quat", "log_scale", "logit", "color", "higher_sh"
        return self._replace(**{name: getattr(self, name) * share for name in rates})


class SurfaceWeights(NamedTuple):
    """Of the terms in surface.py. In the order of math/facing.h."""

    spread: float
    tolerance: float  # the spread, as a share of the depth, past which its pull weakens
    edge: float  # and that past which a pixel is taken to straddle an edge, and counts for less
    normal: float
    solid: float
    # Drifts, as shares of Adam's rates. A gradient that keeps its sign outruns them.
    flatten: float  # of the shortest axis
    shrink: float  # of the axes that are longer than `widest`
    widest: float  # pixels
    harden: float  # of the opacity


@dataclass(frozen=True)
class Target:
    view: View
    camera: Camera  # the view's own, with any correction, at the size being trained


@dataclass(frozen=True)
class Step:
    target: Target
    background: Vector
    options: Options
    sh_degree: int
    ssim_weight: float
    rates: LearningRates
    statistics: bool  # whether growth still needs them
    gain: Vector | None = None  # the photo's exposure over the scene's, in red, green and blue
    measure: bool = False  # whether the outcome should hold evidence
    surface: SurfaceWeights | None = None

    @property
    def exposure(self) -> tuple[float, float, float, float]:
        """In the order of math/exposure.h."""
        return (1.0, 1.0, 1.0, math.inf) if self.gain is None else (*self.gain, CLIPPED)

    @property
    def photo_background(self) -> Vector:
        """What a photo with alpha is laid over: the render's background, exposed like the rest."""
        if self.gain is None:
            return self.background
        red, green, blue = (b * g for b, g in zip(self.background, self.gain, strict=True))
        return red, green, blue


@dataclass(frozen=True, eq=False)
class Evidence:
    """Of how a photo's exposure and pose differ from those that it was drawn with."""

    target: Target
    sums: np.ndarray  # laid out in evidence.py


@dataclass(frozen=True)
class Outcome:
    loss: float  # against the photo alone
    rejected: int  # Gaussians left alone because their gradient was not finite
    evidence: Evidence | None = None


class Stepper(Protocol):
    """Draws the table, compares it with the photo, and updates it in place."""

    name: str  # of the back end
    device: torch.device  # where it wants the table
    pixels_per_second: float  # a rough speed, to plan a timed run before it has measured its own

    def start(self, table: Parameters, step: Step) -> None:
        """The step may still be running, on a GPU, when this returns."""
        ...

    def outcomes(self, wait: bool) -> list[Outcome]:
        """Of the steps that have ended since the last call. Only after a call with `wait` may the
        table be read or replaced."""
        ...

    def release(self) -> None:
        """Frees its working memory, and forgets the steps that have not been reported."""
        ...


class ImmediateStepper(ABC):
    """A stepper whose steps end before `start` returns."""

    def __init__(self) -> None:
        self._outcomes: list[Outcome] = []

    @abstractmethod
    def run(self, table: Parameters, step: Step) -> Outcome: ...

    def start(self, table: Parameters, step: Step) -> None:
        self._outcomes.append(self.run(table, step))

    def outcomes(self, wait: bool) -> list[Outcome]:
        ended, self._outcomes = self._outcomes, []
        return ended

    def release(self) -> None:
        self._outcomes = []

"""What the trainer hands to whoever draws and updates: one photo, and how to learn from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from ...raster.records import Options
from ..camera import Camera
from ..captures.capture import View
from ..gaussians import Vector
from .table import Table


class Rates(NamedTuple):
    """In the order of math/update.h."""

    mean: float  # per unit of depth
    quat: float
    log_scale: float
    logit: float
    color: float
    higher_sh: float
    beta1: float
    beta2: float


@dataclass(frozen=True)
class Target:
    view: View
    camera: Camera  # the view's own, at the size being trained


@dataclass(frozen=True)
class Step:
    target: Target
    background: Vector
    options: Options
    sh_degree: int
    ssim_weight: float
    rates: Rates
    statistics: bool  # whether growth still needs them


@dataclass(frozen=True)
class Outcome:
    loss: float
    rejected: int  # Gaussians left alone because their gradient was not finite


class Stepper(Protocol):
    """Draws the table, compares it with the photo, and updates it in place."""

    name: str  # of the back end
    device: torch.device  # where it wants the table
    pixels_per_second: float  # a rough speed, to plan a timed run before it has measured its own

    def start(self, table: Table, step: Step) -> None:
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
    def run(self, table: Table, step: Step) -> Outcome: ...

    def start(self, table: Table, step: Step) -> None:
        self._outcomes.append(self.run(table, step))

    def outcomes(self, wait: bool) -> list[Outcome]:
        ended, self._outcomes = self._outcomes, []
        return ended

    def release(self) -> None:
        self._outcomes = []

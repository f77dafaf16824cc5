"""A model holds the Gaussians that a trainer trains, on one device or on many."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from ..backends.backend import Backend
from ..backends.parameters import Parameters
from ..backends.step import Loss, Outcome, Step
from ..camera import Camera
from ..rendering.renderer import Renderer
from ..scene import InPieces
from .densify.edit import Edit, apply_edit, highest, most_opaque, read_column


class Model(Protocol):
    """`start`, `outcomes` and `release` mean what they do in `Backend`. Call the other methods only
    after `outcomes(wait=True)`, since they do not wait for running steps."""

    name: str
    device: torch.device  # that of this process
    column_device: torch.device  # where a densification strategy gets its tensors
    pixels_per_second: float

    def __len__(self) -> int: ...

    def fill(self, params: InPieces[Parameters], limit: int | None = None) -> None:
        """Replaces the Gaussians. With a `limit`, it keeps that many of the most opaque, and puts
        them in Morton order."""
        ...

    def order_views(self, cameras: Sequence[Camera]) -> Sequence[int]:
        """Returns the order in which to train a pass over the `cameras`, which are shuffled. It may
        be called while steps are running."""
        ...

    def start(self, step: Step, losses: Sequence[Loss] = ()) -> None: ...

    def end_batch(self, seconds: float) -> None:
        """Runs any steps that wait for a batch to fill, if they will take at least that long."""
        ...

    def outcomes(self, wait: bool) -> list[Outcome]: ...

    def release(self) -> None: ...

    def column(self, name: str) -> Tensor:
        """Returns `read_column` of all the Gaussians."""
        ...

    def highest(self, score: Tensor, count: int) -> Tensor:
        """Returns a mask of the `count` Gaussians with the highest `score`, which is at least 0."""
        ...

    def edit(self, edit: Edit) -> None:
        """Applies a round of densification. Its rows are in the order of `column`'s."""
        ...

    def keep_most_opaque(self, count: int) -> None: ...

    def parameters(self) -> InPieces[Parameters]:
        """Returns the live parameters. Read them before the next step."""
        ...

    def renderer(self, details: dict[str, Any], near_plane: float) -> Renderer:
        """`details` are the keyword fields of `Gaussians`, such as the origin."""
        ...


@runtime_checkable
class ModelSource(Protocol):
    """Holds Gaussians somewhere other than on one device, as `distributed.Cluster` does."""

    def new_model(self) -> Model: ...


class OneDevice:
    def __init__(self, backend: Backend) -> None:
        self.name, self.pixels_per_second = backend.name, backend.pixels_per_second
        self.device = self.column_device = backend.device
        self.outcomes, self.release = backend.outcomes, backend.release
        self._backend, self._params = backend, Parameters.empty(0)

    def __len__(self) -> int:
        return len(self._params)

    def fill(self, params: InPieces[Parameters], limit: int | None = None) -> None:
        whole = Parameters.joined(list(params.pieces()))
        self._params = (most_opaque(whole, limit) if limit else whole).to(self.device)

    def order_views(self, cameras: Sequence[Camera]) -> Sequence[int]:
        return range(len(cameras))

    def start(self, step: Step, losses: Sequence[Loss] = ()) -> None:
        self._backend.start(self._params, step, losses)

    def end_batch(self, seconds: float) -> None:
        """One device starts each step at once."""

    def column(self, name: str) -> Tensor:
        return read_column(self._params, name)

    def highest(self, score: Tensor, count: int) -> Tensor:
        return highest(score, count)

    def edit(self, edit: Edit) -> None:
        self._params = apply_edit(self._params, edit)

    def keep_most_opaque(self, count: int) -> None:
        self._params = self._params.to(torch.device("cpu"))  # two copies would not fit on a card
        self._params = most_opaque(self._params, count).to(self.device)

    def parameters(self) -> Parameters:
        return self._params

    def renderer(self, details: dict[str, Any], near_plane: float) -> Renderer:
        return Renderer(replace(self._params.gaussians(), **details), self._backend, near_plane)

"""Whoever holds the Gaussians that a trainer trains: one device, or many that act as one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from ..backends.backend import Backend
from ..backends.parameters import Parameters
from ..backends.registry import get_backend
from ..backends.step import Loss, Outcome, Step
from ..rendering.renderer import Renderer
from ..scene import InPieces
from .densify.edit import Edit, apply_edit, highest, most_opaque, read_column
from .densify.operations import Columns


class Model(Columns, Protocol):
    """`start`, `outcomes` and `release` are a `Backend`'s. The rest wait for no step."""

    name: str
    device: torch.device  # of those on this machine
    column_device: torch.device  # where a densification strategy gets its tensors
    pixels_per_second: float

    def fill(self, table: InPieces[Parameters], limit: int | None = None) -> None:
        """With a `limit`, they are put in order, and only that many of the most opaque stay."""
        ...

    def start(self, step: Step, losses: Sequence[Loss] = ()) -> None: ...

    def outcomes(self, wait: bool) -> list[Outcome]: ...

    def release(self) -> None: ...

    def edit(self, edit: Edit) -> None:
        """Applies a round of densification. Its rows are in the order of `column`'s."""
        ...

    def keep_most_opaque(self, count: int) -> None: ...

    def table(self) -> InPieces[Parameters]:
        """Read it before the next step."""
        ...

    def renderer(self, details: dict[str, Any], near_plane: float) -> Renderer:
        """`details` are the scene's other fields."""
        ...


@runtime_checkable
class ModelSource(Protocol):
    """Holds Gaussians somewhere other than on one device, as `distributed.Cluster` does."""

    def new_model(self) -> Model: ...


def make_model(backend: str | Backend | ModelSource) -> Model:
    if isinstance(backend, ModelSource):
        return backend.new_model()
    return OneDevice(get_backend(backend, training=True))


class OneDevice:
    def __init__(self, backend: Backend) -> None:
        self.name, self.pixels_per_second = backend.name, backend.pixels_per_second
        self.device = self.column_device = backend.device
        self.outcomes, self.release = backend.outcomes, backend.release
        self._backend, self._table = backend, Parameters.empty(0)

    def __len__(self) -> int:
        return len(self._table)

    def fill(self, table: InPieces[Parameters], limit: int | None = None) -> None:
        whole = Parameters.joined(list(table.pieces()))
        self._table = (most_opaque(whole, limit) if limit else whole).to(self.device)

    def start(self, step: Step, losses: Sequence[Loss] = ()) -> None:
        self._backend.start(self._table, step, losses)

    def column(self, name: str) -> Tensor:
        return read_column(self._table, name)

    def highest(self, score: Tensor, count: int) -> Tensor:
        return highest(score, count)

    def edit(self, edit: Edit) -> None:
        self._table = apply_edit(self._table, edit)

    def keep_most_opaque(self, count: int) -> None:
        self._table = self._table.to(torch.device("cpu"))  # two tables would not fit on a card
        self._table = most_opaque(self._table, count).to(self.device)

    def table(self) -> Parameters:
        return self._table

    def renderer(self, details: dict[str, Any], near_plane: float) -> Renderer:
        return Renderer(replace(self._table.gaussians(), **details), self._backend, near_plane)

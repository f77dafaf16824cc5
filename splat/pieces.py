"""Gaussians that may be too many to hold at once, handed over a few at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

PIECE = 1 << 14  # Gaussians: a few megabytes

Part = TypeVar("Part", covariant=True)


class InPieces(Protocol[Part]):
    def __len__(self) -> int: ...

    def pieces(self) -> Iterator[Part]: ...


@dataclass(frozen=True)
class Pieces(Generic[Part]):
    count: int
    read: Callable[[], Iterator[Part]]

    def __len__(self) -> int:
        return self.count

    def pieces(self) -> Iterator[Part]:
        return self.read()

"""A bad record costs its own photo. Only when most are bad is the capture refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError


@dataclass(frozen=True)
class BadRecord:
    """A photo, or a camera of footage, that is listed but cannot be used."""

    name: str
    error: InputError  # what the capture is refused with, if most records are bad

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"

    @property
    def reason(self) -> str:
        return f"{Path(self.error.source).name}: {self.error.cause.rstrip('.')}"


def refuse_if_most(bad: Sequence[BadRecord], good: int, noun: str = "photos") -> None:
    """Then the fault lies with the export, and what is left of it cannot be trusted."""
    if len(bad) <= good:
        return
    first = bad[0].error
    extent = f" Of its {len(bad) + good} {noun}, {len(bad)} cannot be used." if bad[1:] else ""
    raise InputError(first.source, first.cause + extent, first.remedy)

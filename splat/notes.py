"""Remarks for the user that do not stop the work."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Self

# At the level INFO, it says what a long call is doing. Notes are at the level WARNING, which Python
# shows without being set up. The commands print both.
status = logging.getLogger("tilesplat")

OnProgress = Callable[[str, int, int], object]  # a stage's title, the work done, and its total


def no_progress(stage: str, done: int, total: int) -> None:
    """Stands in for an `on_progress` that was not given."""


def amount(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Note(str):
    """A sentence that states a fact. If the user should act on it, it also has a `remedy`, and
    counts as a warning. It is a `str`, so that it can stand in any list of notes."""

    remedy: str

    def __new__(cls, fact: str, remedy: str = "") -> Self:
        note = super().__new__(cls, fact)
        note.remedy = remedy
        return note

    @classmethod
    def of(cls, text: str) -> Self:
        """Returns a note unchanged, and a plain sentence as a note without a remedy."""
        return text if isinstance(text, cls) else cls(text)

    def with_remedy(self) -> str:
        return f"{self} {self.remedy}".rstrip()

    def labelled(self) -> str:
        """Returns the note as a line to show, which begins with "warning:" or "note:"."""
        return f"{'warning' if self.remedy else 'note'}: {self.with_remedy()}"


def log_notes(*notes: str) -> None:
    """Logs notes without any remedies. They are not Python warnings, which a filter may hide."""
    for note in notes:
        status.warning("note: %s", note)


def duration(seconds: float) -> str:
    """Returns a time as MM:SS, with the hours in front if there are any."""
    return str(timedelta(seconds=round(min(seconds, 1e9)))).removeprefix("0:")

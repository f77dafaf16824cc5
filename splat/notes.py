"""Remarks for the user that do not stop the work."""

from typing import Self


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

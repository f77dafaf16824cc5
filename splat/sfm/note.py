"""Something that the user should know."""

from msgspec import Struct


class Note(Struct, frozen=True):
    fact: str
    remedy: str = ""  # only a warning has one

    def __str__(self) -> str:
        return f"{self.fact} {self.remedy}".rstrip()

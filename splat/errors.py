"""The one error that means "the input is at fault"."""

from os import PathLike


class InputError(ValueError):
    """A file or an option cannot be used. Commands print it as it is and exit with 2."""

    def __init__(self, source: str | PathLike[str], cause: str, remedy: str) -> None:
        super().__init__(source, cause, remedy)
        self.source = source
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}\n{self.remedy}"

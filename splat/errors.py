"""The errors that commands report without a traceback."""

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


class WorkerError(Exception):
    """One of several processes has failed, and the others cannot go on. Commands exit with 1."""

    def __init__(self, cause: str, remedy: str = "Run the command again.") -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}.\n{self.remedy}"

"""The errors that commands report without a traceback, and how messages name an argument."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import cast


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


def _as_in_python(name: str, value: object) -> str:
    return name if value is None else f"{name}={value!r}"


_spelling: Callable[[str, object], str] = _as_in_python


def argument(name: str, value: object = None) -> str:
    """Returns how the caller writes an argument: `downscale=2` in Python, and `--downscale 2` in a
    command. Call it where the message is made, and not on import."""
    return _spelling(name, value)


@contextmanager
def arguments_spelled(spelling: Callable[[str, object], str]) -> Iterator[None]:
    """Changes what `argument` returns, in every thread."""
    global _spelling
    before, _spelling = _spelling, spelling
    try:
        yield
    finally:
        _spelling = before


@contextmanager
def blaming(source: str | PathLike[str] | None, instead_of: object) -> Iterator[None]:
    """Names any `source` in a refusal of something that means nothing to the user, such as a
    temporary copy of it."""
    try:
        yield
    except InputError as error:
        if source is None or error.source != instead_of:
            raise
        raise InputError(source, error.cause, error.remedy) from error


def require_known(path: str | PathLike[str], version: object, newest: int) -> None:
    """Refuses a file that a later tilesplat wrote. `version` is whatever the file holds: only a
    whole number counts, and none means 1."""
    if isinstance(version, int) and version > newest:
        cause = f"its format is version {version}, and {newest} is the newest known."
        raise InputError(path, cause, "Upgrade tilesplat.")


def path_argument(name: str, value: object, remedy: str = "Give a path.") -> Path:
    """Returns the argument `name` as a path with any `~` expanded, or raises InputError."""
    if not isinstance(value, str | PathLike):
        cause = f"it is a {type(value).__name__}, and not a path."
        raise InputError(argument(name), cause, remedy)
    return Path(expanduser(value))  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def require_within(
    name: str, value: object, low: float, high: float = math.inf, *, whole: bool = False
) -> None:
    """Raises InputError unless the argument `name` is a finite number from `low` to `high`."""
    is_number = isinstance(value, Integral if whole else Real)
    if not (is_number and low <= cast(float, value) <= high and value != math.inf):
        allowed = f"from {low} to {high:,}" if math.isfinite(high) else f"of {low} or more"
        remedy = f"Give a {'whole ' * whole}number {allowed}."
        raise InputError(argument(name), f"{value!r:.60} is out of range.", remedy)


def refuse_given(cause: str, **arguments: object) -> None:
    """Raises InputError for the first of the arguments that is neither None nor False."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise InputError(argument(name), cause, "Leave it out.")

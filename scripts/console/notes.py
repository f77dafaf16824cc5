"""Printing Python's warnings as notes, and the library's log."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from .progress import say


class _LogPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def printing_logs() -> Iterator[None]:
    """Inside the block, each line that the library logs is printed as it is."""
    logger, printer = logging.getLogger("tilesplat"), _LogPrinter()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(printer)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(level)
        logger.propagate = propagate


class NotePrinter:
    """Stands in for `warnings.showwarning`. What holds for every frame of a video is said once."""

    def __init__(self) -> None:
        self._shown: set[str] = set()
        self._files = Counter[str]()  # by what was said of them

    def __call__(self, message: Warning | str, *where: object, **more: object) -> None:
        if type(message).__name__ != "SceneWarning":  # importing it would bring torch
            say(f"note: {message}")
            return
        if (text := str(message)) in self._shown:
            return
        self._shown.add(text)
        said = text.partition(": ")[2]
        self._files[said] += 1
        if self._files[said] == 1:
            say(f"note: {text}")
        elif self._files[said] == 2:
            say(f"note: {text} Further such files are not listed.")

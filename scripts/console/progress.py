"""Progress on standard error: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import TracebackType

BAR_INTERVAL = 0.1  # seconds between updates
LINE_INTERVAL = 5.0


def say(message: str) -> None:
    with suppress(OSError):  # a log on a full disk, or a closed terminal, must not end the work
        print(message, file=sys.stderr, flush=True)


class Meter:
    """Shows one job's progress while it is entered."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._bar = None
        if sys.stderr.isatty():
            from rich.console import Console  # only here, as --help need not wait for it
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = TextColumn(title), BarColumn(20), TaskProgressColumn()
            details = TextColumn("{task.description}", markup=False)
            console = Console(stderr=True)
            self._bar = Progress(*columns, details, console=console, auto_refresh=False)
            self._task = self._bar.add_task("", total=1)
        self._interval = BAR_INTERVAL if self._bar else LINE_INTERVAL
        self._due = 0.0

    def __enter__(self) -> "Meter":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._bar and self._due:
            with suppress(OSError):
                self._bar.stop()

    def show(self, done: float, describe: Callable[[], str]) -> None:
        """`done` is 0 to 1. Cheap to call on every step: `describe` runs only when it is shown."""
        now = time.monotonic()
        if now < self._due and done < 1:
            return
        self._due = now + self._interval
        if self._bar:
            with suppress(OSError):
                self._bar.start()  # only now, so that a job which never began leaves no bar
                self._bar.update(self._task, completed=done, description=describe(), refresh=True)
        else:
            say(f"{self._title} {min(done, 1):4.0%}  {describe()}")

    def count(self, done: int, total: int) -> None:
        self.show(done / total, lambda: f"{done} of {total}")


class Stages(ExitStack):
    """Shows jobs that follow one another, each under its own title, while it is entered."""

    _current: tuple[str, Meter] | None = None

    def count(self, title: str, done: int, total: int) -> None:
        if self._current is None or self._current[0] != title:
            self.close()
            self._current = title, self.enter_context(Meter(title))
        self._current[1].count(done, total)

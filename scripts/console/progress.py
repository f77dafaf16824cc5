"""Progress on standard error: a bar on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

BAR_INTERVAL = 0.1  # seconds between updates
LINE_INTERVAL = 5.0


def say(message: str) -> None:
    with suppress(OSError):  # a log on a full disk, or a closed terminal, must not end the work
        print(message, file=sys.stderr, flush=True)


class Meter(ExitStack):
    """Shows the progress of stages that follow one another, while it is entered."""

    _stage, _bar, _due = "", None, 0.0

    def show(self, stage: str, done: float, describe: Callable[[], str]) -> None:
        """`done` is 0 to 1. Cheap to call on every step: `describe` runs only when it is shown."""
        if stage != self._stage:
            self._begin(stage)
        if (now := time.monotonic()) < self._due and done < 1:
            return
        self._due = now + (BAR_INTERVAL if self._bar else LINE_INTERVAL)
        if bar := self._bar:
            with suppress(OSError):
                bar.start()
                bar.update(bar.task_ids[0], completed=done, description=describe(), refresh=True)
        else:
            say(f"{stage} {min(done, 1):4.0%}  {describe()}")

    def count(self, stage: str, done: int, total: int) -> None:
        """Serves as a library function's `on_progress`."""
        self.show(stage, done / total, lambda: f"{done} of {total}")

    def _begin(self, stage: str) -> None:
        self.close()
        self._stage, self._due = stage, 0.0
        if sys.stderr.isatty():
            from rich.console import Console  # only here, as --help need not wait for it
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = TextColumn(stage), BarColumn(20), TaskProgressColumn()
            details = TextColumn("{task.description}", markup=False)
            self._bar = Progress(
                *columns, details, console=Console(stderr=True), auto_refresh=False
            )
            self._bar.add_task("", total=1)
            self.callback(self._stop_bar)

    def _stop_bar(self) -> None:
        with suppress(OSError):
            if self._bar:
                self._bar.stop()

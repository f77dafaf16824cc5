"""When a trainer's checkpoint is written, and what happens if the disk will not take it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event

from ...splat.errors import WorkerError
from ...splat.train.trainer import Trainer
from ..console.failure import cause_of
from ..console.progress import duration, say

CHECKPOINT_SHARE = 0.02  # of the time: a large scene on a slow disk is saved less often
WORTH_WAITING = 120.0  # seconds of unsaved training; any crash may lose about half of that
RETRY_SECONDS, POLL_SECONDS = 10.0, 0.1


class Saver:
    def __init__(
        self, trainer: Trainer, write: Callable[[], None], interval: float, is_resumed: bool
    ) -> None:
        """`interval` is the most seconds that a crash should lose."""
        self._position, self._write, self._interval = trainer.state, write, interval
        self._due, self._saved_seconds = time.monotonic() + interval, self._position.seconds
        self._is_failing = False
        self.has_checkpoint = is_resumed  # one of this run's, and not of a run that it replaces

    def save(self) -> None:
        began = time.monotonic()
        try:
            self._write()
        finally:
            self._due = began + max(self._interval, (time.monotonic() - began) / CHECKPOINT_SHARE)
        if self._is_failing:
            say("note: The checkpoint can be written again.")
        self._saved_seconds = self._position.seconds
        self._is_failing, self.has_checkpoint = False, True

    def is_due(self) -> bool:
        return time.monotonic() > self._due

    def save_if_due(self) -> None:
        """A failure is no reason to stop: there may be room again by the end."""
        try:
            if self.is_due():
                self.save()
        except OSError as error:
            if not self._is_failing:
                say(f"warning: {cause_of(error)} Training goes on, unsaved until that is mended.")
            self._is_failing = True

    def wait_and_save(self, error: OSError, interrupted: Event) -> None:
        """After the last `save` has failed. Keeps trying for as long as it would take to train
        again what is unsaved, or until a further interruption."""
        if (unsaved := self._position.seconds - self._saved_seconds) < WORTH_WAITING:
            raise error
        was_interrupted = interrupted.is_set()
        interrupted.clear()
        say(
            f"warning: {cause_of(error)} {duration(unsaved)} of training is unsaved. Make room"
            " there: the run waits for as long, or until Ctrl-C."
        )
        deadline = time.monotonic() + unsaved
        while not interrupted.is_set() and time.monotonic() < deadline:
            retry_at = time.monotonic() + RETRY_SECONDS
            while not interrupted.is_set() and time.monotonic() < retry_at:
                time.sleep(POLL_SECONDS)
            try:
                self.save()
            except OSError as again:
                error = again
            else:
                if was_interrupted:
                    interrupted.set()
                return
        raise error


@contextmanager
def advising(resuming: str, can_resume: Callable[[], bool]) -> Iterator[None]:
    """A failure in the block tells the command that goes on from what was saved."""
    advice = f"To go on from the last checkpoint: {resuming}"
    try:
        yield
    except (WorkerError, OSError, MemoryError) as error:
        if not can_resume():
            raise
        if isinstance(error, WorkerError):
            raise WorkerError(error.cause, advice) from error
        error.add_note(advice)
        raise

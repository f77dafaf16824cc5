"""When a trainer's checkpoint is written, and what happens if the disk will not take it."""

import time
from collections.abc import Callable
from threading import Event

from ...splat.notes import duration, log_notes, status
from ...splat.train.trainer import Trainer

CHECKPOINT_SHARE = 0.02  # of the time: a large scene on a slow disk is saved less often
WORTH_WAITING = 120.0  # seconds of unsaved training; any crash may lose about half of that
RETRY_SECONDS, POLL_SECONDS = 10.0, 0.1


class Saver:
    def __init__(self, trainer: Trainer, write: Callable[[], None], interval: float) -> None:
        """`interval` is the most seconds that a crash should lose."""
        self._state, self._write, self._interval = trainer.state, write, interval
        self._due = time.monotonic() + interval
        self._saved_seconds, self._saved_step = self._state.seconds, self._state.step
        self._is_failing = False

    @property
    def has_unsaved_steps(self) -> bool:
        return self._state.step != self._saved_step

    def save(self) -> None:
        began = time.monotonic()
        try:
            self._write()
        finally:
            self._due = began + max(self._interval, (time.monotonic() - began) / CHECKPOINT_SHARE)
        if self._is_failing:
            log_notes("The checkpoint can be written again.")
        self._saved_seconds, self._saved_step = self._state.seconds, self._state.step
        self._is_failing = False

    def is_due(self) -> bool:
        return time.monotonic() > self._due

    def save_if_due(self) -> None:
        """A failure does not stop the training, since there may be room again by its end."""
        try:
            if self.is_due():
                self.save()
        except OSError as error:
            if not self._is_failing:
                _warn(error, "Training goes on, unsaved until that is mended.")
            self._is_failing = True

    def wait_and_save(self, error: OSError, stop: Event) -> None:
        """Retries a last `save` that failed with `error`. It keeps trying for as long as the
        unsaved steps took to train, or until `stop` is set once more."""
        if (unsaved := self._state.seconds - self._saved_seconds) < WORTH_WAITING:
            raise error
        was_stopped = stop.is_set()
        stop.clear()
        waiting = "Make room there: the run waits for as long, or until Ctrl-C."
        _warn(error, f"{duration(unsaved)} of training is unsaved. {waiting}")
        deadline = time.monotonic() + unsaved
        while not stop.is_set() and time.monotonic() < deadline:
            retry_at = time.monotonic() + RETRY_SECONDS
            while not stop.is_set() and time.monotonic() < retry_at:
                time.sleep(POLL_SECONDS)
            try:
                self.save()
            except OSError as again:
                error = again
            else:
                if was_stopped:
                    stop.set()
                return
        raise error


def _warn(error: OSError, consequence: str) -> None:
    where = f"{error.filename}: " if error.filename else ""
    status.warning("warning: %s%s. %s", where, error.strerror or error, consequence)

"""Ctrl-C, SIGTERM and a closed terminal: stopping at once, or when the work can stop cleanly."""

import _thread
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from ...splat.io import atomic

RETRY_SECONDS = 0.005
# An exception in an import can abort the process, and one in a clean-up would leave litter.
_DELICATE_MODULES = "importlib._bootstrap", atomic.__name__

Handler = Callable[[int, FrameType | None], object]


@contextmanager
def deferred_interruption() -> Iterator[threading.Event]:
    """Inside the block, those signals only set the event."""
    asked = threading.Event()
    with _handling(lambda *_: asked.set()):
        yield asked


@contextmanager
def prompt_interruption() -> Iterator[None]:
    """Inside the block, they all raise KeyboardInterrupt, so that the work is cleared away."""
    is_inside, usual_hook = True, sys.unraisablehook

    def interrupt(_: int, frame: FrameType | None) -> None:
        modules = (f.f_globals.get("__name__") or "" for f, _ in traceback.walk_stack(frame))
        if not any(module.startswith(_DELICATE_MODULES) for module in modules):
            raise KeyboardInterrupt
        _thread.start_new_thread(again, ())

    def again() -> None:
        time.sleep(RETRY_SECONDS)
        if is_inside:
            _thread.interrupt_main(signal.SIGTERM)

    def on_unraisable(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:  # it fell in a destructor, which drops it
            _thread.start_new_thread(again, ())
        else:
            usual_hook(unraisable)

    with _handling(interrupt):
        sys.unraisablehook = on_unraisable
        try:
            yield
        finally:
            is_inside, sys.unraisablehook = False, usual_hook


@contextmanager
def _handling(handler: Handler) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as by nohup
        numbers.append(signal.SIGHUP)
    previous = [signal.signal(number, handler) for number in numbers]
    try:
        yield
    finally:
        for number, before in zip(numbers, previous, strict=True):
            signal.signal(number, before)

"""Appending to a file from a thread, so that a frame is written while the next is coded."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import BinaryIO


class WriteBehind:
    """One append is under way at a time. If it fails, the next call raises its error, and the call
    after that tries it again: what was accepted is never left out in silence."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[None] | None = None
        self._offset = 0
        self._parts: tuple[bytes | memoryview, ...] = ()  # until they are in the file

    def append(self, *parts: bytes | memoryview) -> int:
        """Returns their offset in the file. They must not change until they are written."""
        self.wait()
        self._offset, self._parts = self._file.tell(), parts
        self._running = self._thread.submit(self._write)
        return self._offset

    def wait(self) -> None:
        """Call it before any other use of the file."""
        if running := self._running:
            error = running.exception()
            self._running = None
            if error:
                raise error
        elif self._parts:
            self._file.seek(self._offset)
            self._write()

    def __enter__(self) -> "WriteBehind":
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.shutdown()

    def _write(self) -> None:
        for part in self._parts:
            self._file.write(part)
        self._parts = ()

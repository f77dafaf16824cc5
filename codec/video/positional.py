"""Reading an open file from a position of one's own. Forked processes share the system's."""

import io
import os
import sys
from typing import BinaryIO, cast


def with_own_position(file: BinaryIO) -> BinaryIO:
    """For `seek` from the start, `readinto`, and `read` of a given size. It closes with `file`."""
    if sys.platform == "win32":  # which has neither pread nor fork
        return file
    return cast(BinaryIO, _PositionalFile(file))


class _PositionalFile(io.IOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._position = file, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        assert whence == os.SEEK_SET
        self._position = offset
        return offset

    def read(self, size: int) -> bytes:
        parts = []
        while size and (part := os.pread(self._file.fileno(), size, self._position)):
            parts.append(part)  # one call gives at most 2 GB
            self._position += len(part)
            size -= len(part)
        return b"".join(parts)

    def readinto(self, room: memoryview) -> int:
        done, descriptor = 0, self._file.fileno()
        while done < len(room) and (size := os.preadv(descriptor, [room[done:]], self._position)):
            self._position += size
            done += size
        return done

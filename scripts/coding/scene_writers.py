"""Writing several scene files at once: most of a file's time is spent waiting for the disk."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from ...codec import write_scene
from ...codec.checks import gaussian_bytes
from ...splat import Gaussians

MOST_FILES = 4  # enough to keep a disk busy while the next files are laid out
MOST_BYTES = 256 << 20  # of the scenes that are held for it. A larger one is written at once


class SceneWriters:
    """A file's error is raised by a later `write`, or by `wait`."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(MOST_FILES)
        self._running: deque[Future[None]] = deque()

    def write(self, path: Path, scene: Gaussians) -> None:
        self._running.append(self._threads.submit(write_scene, path, scene))
        size = max(len(scene) * gaussian_bytes(scene.sh_degree), 1)
        self.wait(min(MOST_FILES, MOST_BYTES // size))

    def wait(self, left: int = 0) -> None:
        """Until only that many files are unfinished."""
        while len(self._running) > left:
            self._running.popleft().result()

    def __enter__(self) -> "SceneWriters":
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(cancel_futures=True)

"""Opening a safetensors file, whatever its path."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from safetensors import safe_open


@contextmanager
def open_tensors(path: Path, framework: str) -> Iterator[Any]:
    """The library takes only names that are UTF-8, and on Linux a folder's need not be."""
    with ExitStack() as stack:
        if sys.platform == "linux" and not str(path).isprintable():
            path = Path(f"/proc/self/fd/{stack.enter_context(path.open('rb')).fileno()}")
        yield stack.enter_context(safe_open(path, framework))

"""Running out of memory, as one kind of error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


@contextmanager
def memory_errors() -> Iterator[None]:
    """Turns torch's ways of saying it into MemoryError."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError("on the GPU") from error
    except RuntimeError as error:  # the CPU allocator has no error of its own
        if "allocate memory" not in str(error):
            raise
        raise MemoryError from error


def runs_out_of_memory(work: Callable[[], object]) -> bool:
    """By the time this returns, whatever the failed work held has been freed."""
    try:
        with memory_errors():
            work()
    except MemoryError:
        return True
    return False

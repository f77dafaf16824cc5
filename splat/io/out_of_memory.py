"""The many ways in which libraries and systems say that memory has run out.

It imports nothing heavy, because importing torch is one of the things that can run out.
"""

import errno
import re

_ON_GPU = re.compile(
    r"\b(CUDA|HIP|MPS backend)( driver)?( error:)? out of memory"  # torch's allocators and calls
    r"|CUDA_ERROR_OUT_OF_MEMORY|(cuda|hip)Error(MemoryAllocation|OutOfMemory)"
    r"|CU[A-Z]+_STATUS_ALLOC_FAILED"  # cuBLAS, cuSOLVER and their kin
    r"|Cuda failure( \d+)? 'out of memory'|Failed to CUDA (host )?[cm]?alloc"  # NCCL
)
_ON_HOST = re.compile(
    r"(can't|cannot|could not) allocate memory"  # torch on Linux and macOS; ENOMEM's own text
    r"|not enough memory"  # torch on Windows, or wherever it uses mimalloc
    r"|out of memory"
    r"|bad_alloc|bad allocation"  # C++'s exception: by GCC and Clang, and by MSVC
    r"|paging file is too small"
    r"|malloc failed",  # Open3D
    re.IGNORECASE,
)
# By number, since Windows translates its messages: NOT_ENOUGH_MEMORY, OUTOFMEMORY, and
# COMMITMENT_LIMIT, which is the full paging file.
_WINDOWS_ERRORS = 8, 14, 1455


def says_out_of_memory(text: str) -> bool:
    """For a library's message, or another program's log."""
    return bool(_ON_GPU.search(text) or _ON_HOST.search(text))


def as_memory_error(error: BaseException) -> MemoryError | None:
    """None if it is about something else."""
    if isinstance(error, MemoryError):
        return error
    if isinstance(error, OSError) and error.errno:  # its text may hold any file's name
        found = error.errno == errno.ENOMEM or getattr(error, "winerror", 0) in _WINDOWS_ERRORS
        return MemoryError() if found else None
    if not isinstance(error, RuntimeError | ImportError | OSError):
        return None
    if _ON_GPU.search(str(error)):
        return MemoryError("on the GPU")
    return MemoryError() if _ON_HOST.search(str(error)) else None

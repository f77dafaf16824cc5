"""NumPy's files of numbers. numpy's own readers allocate whatever a header claims."""

import io
import math
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy


def parse_npy(content: bytes) -> np.ndarray:
    """As float64. Damage raises ValueError, and nothing is ever unpickled."""
    file = io.BytesIO(content)
    is_old = npy.read_magic(file) == (1, 0)
    try:  # the header is parsed as Python
        header = npy.read_array_header_1_0(file) if is_old else npy.read_array_header_2_0(file)
    except (SyntaxError, TokenError, TypeError, IndexError, RecursionError) as error:
        raise ValueError("its header is damaged") from error
    shape, by_column, kind = header
    if kind.kind not in "fiu":
        raise ValueError(f"it holds {kind}")
    if any(isinstance(size, bool) for size in shape):  # numpy's check takes True for a size
        raise ValueError("its header is damaged")
    if not all(0 <= size <= len(content) for size in (*shape, math.prod(shape))):
        raise ValueError(f"it is too short for its shape {shape}")
    values = np.frombuffer(content, kind, math.prod(shape), file.tell())
    with np.errstate(all="ignore"):
        return values.astype(np.float64).reshape(shape, order="F" if by_column else "C")

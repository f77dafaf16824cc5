"""Arrays are numpy, and are described in kernels.h."""

from numpy import ndarray

from ...raster.cpu._native import Machine

def encode_groups(
    machine: Machine,
    gaussians: tuple[ndarray, ndarray, ndarray],
    cameras: ndarray,
    basis: ndarray,
    counts: ndarray,
    plan: ndarray,
    results: tuple[ndarray, ndarray, ndarray],
    /,
) -> None:
    """Means, harmonics and weights to blocks, gain codes and colour shifts, on the calling thread.

    Group g has `counts[g]` of the planned textures.
    """

# The stages of splat video. `frame` is a Frame of ../math/frame.h, whose pointers are trusted.
def order_frame(machine: Machine, frame: bytes, /) -> None: ...
def model_frame(machine: Machine, frame: bytes, /) -> None: ...
def write_frame(machine: Machine, frame: bytes, /) -> None: ...
def pack_frame(machine: Machine, frame: bytes, /) -> None: ...
def read_frame(machine: Machine, frame: bytes, /) -> None: ...

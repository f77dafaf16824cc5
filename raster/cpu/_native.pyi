"""Arrays are float32 numpy. `rows` is [padded, stride], `reach` [2, padded]: see kernels.h."""

from collections.abc import Sequence
from enum import Enum

from numpy import ndarray

_Arrays = tuple[ndarray | None, ...]  # means, quats, scales, opacities, SH or None; or as packed

class Isa(Enum):
    plain = 0
    avx2 = 1
    avx512 = 2
    neon = 3

def supported_isas() -> list[Isa]: ...

class Machine:
    isa: Isa
    threads: int
    def __init__(self, isa: Isa, threads: int, /) -> None: ...

class Techniques:
    macro_size: int
    cull: bool

class FrameCounts:
    macro_size: int
    entries: int
    pairs: int

class Frame:
    """Pictures are [H, W, channels], with any strides."""

    techniques: Techniques
    def __init__(self, machine: Machine, /) -> None: ...
    def clip(self, cell: ndarray | None, /) -> None: ...
    def bin(self, rows: ndarray, reach: ndarray, width: int, height: int, /) -> None: ...
    def sort(self) -> None: ...
    def blend(
        self,
        rows: ndarray,
        reach: ndarray,
        background: ndarray,
        image: ndarray,
        transmittance: ndarray,
        /,
    ) -> None: ...
    def weigh(self, rows: ndarray, reach: ndarray, weights: ndarray, /) -> None:
        """Each Gaussian's squared blending weight, summed over the pixels, into [padded]."""
    def find_medians(self, rows: ndarray, reach: ndarray, gaussians: ndarray, /) -> None:
        """The Gaussian that takes each pixel's transmittance to a half, or -1: int32 [H, W]."""
    def blend_backward(
        self,
        rows: ndarray,
        reach: ndarray,
        image: ndarray,
        transmittance: ndarray,
        v_image: ndarray,
        v_transmittance: ndarray | None,
        absgrad: bool,
        /,
    ) -> None: ...
    def collect(self, rows: ndarray, reach: ndarray, v_rows: ndarray, moments: bool, /) -> None: ...
    def has_sums(self, first: int, count: int, /) -> bool:
        """Whether the backward blend reached any of those Gaussians."""
    def read_sums(self, first: int, out: ndarray, /) -> None:
        """The first floats of the sums of Gaussians `first` onwards, into [count, floats]."""
    def add_sums(self, gaussians: ndarray, sums: ndarray, /) -> None:
        """Adds rows such as `read_sums` gives to the sums of those Gaussians, which are int32."""
    def counts(self, every: int = 1) -> FrameCounts:
        """The pairs are estimated from that share of the entries."""

class Operation(Enum):
    launch = 0
    clear = 1
    read_back = 2

class Replay:
    """See replay.h."""

    def __init__(self, driver: Sequence[int], /) -> None: ...
    def add(
        self,
        operation: Operation,
        function: int,
        size: int,
        threads: int,
        job: bytes,
        addresses: Sequence[tuple[int, int, int]],
        floats: Sequence[tuple[int, int, int]],
        /,
    ) -> None: ...
    def run(
        self,
        stream: int,
        addresses: Sequence[int],
        floats: Sequence[Sequence[float]],
        host: int,
        event: int,
        /,
    ) -> int: ...

def idle_driver() -> list[int]:
    """A driver for `Replay` whose functions do nothing."""

def project(
    machine: Machine,
    gaussians: _Arrays,
    sh_degree: int,
    camera: ndarray,
    rows: ndarray,
    reach: ndarray,
    /,
) -> None: ...
def project_packed(
    machine: Machine,
    packed: _Arrays,
    count: int,
    sh_degree: int,
    camera: ndarray,
    rows: ndarray,
    reach: ndarray,
    /,
) -> None: ...
def expand_harmonics(machine: Machine, packed: _Arrays, count: int, sh: ndarray, /) -> None: ...
def draw_triangles(
    machine: Machine,
    vertices: ndarray,
    faces: ndarray,
    projection: ndarray,
    near_plane: float,
    nearest: ndarray,
    weights: ndarray,
    depths: ndarray,
    /,
) -> None:
    """See triangles.h."""

def project_backward(
    machine: Machine,
    gaussians: _Arrays,
    sh_degree: int,
    camera: ndarray,
    v_rows: ndarray,
    reach: ndarray,
    gradients: _Arrays,
    /,
) -> list[float]: ...
def run_exchange(machine: Machine, name: str, items: int, job: bytes, /) -> None: ...
def resize(source: ndarray, target: ndarray, /) -> None: ...

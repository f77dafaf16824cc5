"""Arrays are numpy; `values` and `state` are a table's blocks. See kernels.h for shapes."""

from numpy import ndarray

from ....raster.cpu._native import Frame, Machine

def project(
    machine: Machine,
    values: ndarray,
    sh_degree: int,
    camera: ndarray,
    rows: ndarray,
    reach: ndarray,
    surface: bool = False,
    /,
) -> None: ...
def update(
    frame: Frame,
    values: ndarray,
    sh_degree: int,
    camera: ndarray,
    rows: ndarray,
    reach: ndarray,
    state: ndarray,
    rates: ndarray,
    statistics: bool,
    pose_sums: ndarray | None = None,
    surface: ndarray | None = None,  # the weights, if the rows were projected with `surface`
    /,
) -> int: ...
def update_from_sums(
    machine: Machine,
    values: ndarray,
    sh_degree: int,
    camera: ndarray,
    sums: ndarray,
    state: ndarray,
    rates: ndarray,
    statistics: bool,
    pose_sums: ndarray | None = None,
    /,
) -> int: ...
def loss(
    machine: Machine,
    image: ndarray,
    photo: ndarray,
    mask: ndarray | None,
    background: ndarray,
    ssim_weight: float,
    v_image: ndarray,
    exposure: ndarray | None = None,
    /,
) -> float: ...
def surface_gradient(
    machine: Machine,
    image: ndarray,
    transmittance: ndarray,
    mask: ndarray | None,
    v_image: ndarray,
    v_transmittance: ndarray,
    scratch: ndarray,
    camera: ndarray,
    weights: ndarray,
    /,
) -> None: ...
def tally(
    image: ndarray,
    photo: ndarray,
    mask: ndarray | None,
    background: ndarray,
    exposure: ndarray,
    stride: int,
    sums: ndarray,
    /,
) -> None: ...
def gather(machine: Machine, source: ndarray, indices: ndarray, target: ndarray, /) -> None: ...

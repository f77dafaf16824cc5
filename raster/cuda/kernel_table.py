"""The rasterizer's kernels, as compiled for a set of techniques."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

from .device import Family, Kernel
from .source import source

_HERE = Path(__file__).parent

# The names of the families. checks.py has the check of each.
PROJECTION, PROJECTION_BACKWARD = "the projection", "the projection's gradient"
DRAWING, BACKWARD = "binning, sorting and blending", "the blend's gradient"
MEDIANS, PACKED = "median depth", "the projection of a .tsplat"
HALOS, LAYERS = "the exchange of halos", "the exchange of layers"


@dataclass(frozen=True)
class Techniques:
    """Switches for the benchmark and the tests. The product uses the defaults."""

    macro_size: tuple[int, int] = (64, 32)  # multiples of 16, with at most 32 fine tiles
    cull: bool = True
    # Gaussians that a fine tile blends in order, for each million entries in the view, before the
    # rest of its list is cut into units. Units cost extra work, so this lies above what it takes to
    # make most tiles opaque.
    head_budget: int = 1024
    count: bool = False  # pairs and atomic adds


@dataclass(frozen=True)
class FrameKernels:
    bin: Kernel
    scan: Kernel
    sort_runs: Kernel
    merge_runs: Kernel
    list_fine_tiles: Kernel
    blend_heads: Kernel
    blend_units: Kernel
    compose: Kernel
    blend_stops: Kernel
    blend_backward: Kernel
    blend_backward_absgrad: Kernel


def drawing_family(techniques: Techniques, channels: int = 3, clipped: bool = False) -> Family:
    """The head's budget changes no code, so the check uses the smallest, which gives the units the
    most work."""
    return Family(DRAWING, (replace(techniques, head_budget=1), channels, clipped))


def backward_family(techniques: Techniques, channels: int = 3, clipped: bool = False) -> Family:
    return Family(BACKWARD, drawing_family(techniques, channels, clipped).build)


@functools.cache
def frame_kernels(techniques: Techniques, channels: int, clipped: bool = False) -> FrameKernels:
    t = techniques
    tiles = {"macro_width": t.macro_size[0], "macro_height": t.macro_size[1]}
    blend = {**tiles, "channels": channels, "count": t.count, "clipped": clipped}
    sorting, drawing = drawing_family(t), drawing_family(t, channels, clipped)
    files = [
        ("bin.cu", tiles, 256, sorting, ["bin"]),
        ("scan.cu", tiles, 1024, sorting, ["scan"]),
        ("sort.cu", tiles, 512, sorting, ["sort_runs"]),
        ("merge.cu", tiles, 128, sorting, ["merge_runs"]),
        ("mask.cu", {**tiles, "cull": t.cull}, 256, sorting, ["list_fine_tiles"]),
        ("blend.cu", blend, 128, drawing, ["blend_heads", "blend_units", "compose", "blend_stops"]),
        (
            "blend_backward.cu",
            blend,
            64,
            backward_family(t, channels, clipped),
            ["blend_backward", "blend_backward_absgrad"],
        ),
    ]
    return FrameKernels(
        **{
            name: Kernel(source(_HERE / file, **defines), name, threads, family)
            for file, defines, threads, family, names in files
            for name in names
        }
    )


@functools.cache
def median_kernel(techniques: Techniques) -> Kernel:
    width, height = techniques.macro_size
    plain = {"channels": 1, "count": False, "clipped": False}
    code = source(_HERE / "median.cu", macro_width=width, macro_height=height, **plain)
    return Kernel(code, "find_medians", 128, Family(MEDIANS, (techniques,)))


@functools.cache
def projection_kernel(name: str, sh_degree: int | None) -> Kernel:
    degree = -1 if sh_degree is None else sh_degree
    family = Family(PROJECTION if name == "project" else PROJECTION_BACKWARD, (sh_degree,))
    return Kernel(source(_HERE / "project.cu", sh_degree=degree), name, 128, family)


@functools.cache
def packed_kernel(sh_degree: int) -> Kernel:
    code = source(_HERE / "packed.cu", sh_degree=sh_degree)
    return Kernel(code, "project_packed", 128, Family(PACKED, (sh_degree,)))


COLLECT = Kernel(source(_HERE / "collect.cu"), "collect", 256, backward_family(Techniques()))
EXCHANGE_KERNELS = {
    name: Kernel(source(_HERE / "exchange.cu"), name, 32, Family(family))
    for family, names in (
        (HALOS, ["route_halo", "pack_halo", "unpack_halo"]),
        (LAYERS, ["choose_tiles", "pack_layer", "compose_strip"]),
        (LAYERS, ["differentiate_strip", "unpack_gradient"]),
    )
    for name in names
}


def usual_kernels() -> list[Kernel]:
    """Returns every kernel, as built for each SH degree and for depth, colour, both, and a cell."""
    degrees = None, 0, 1, 2, 3, 4
    kernels = [projection_kernel(n, d) for d in degrees for n in ("project", "project_backward")]
    kernels += map(packed_kernel, degrees[1:])
    for channels, clipped in (1, False), (3, False), (4, False), (3, True):
        kernels += vars(frame_kernels(Techniques(), channels, clipped)).values()
    kernels += median_kernel(Techniques()), COLLECT, *EXCHANGE_KERNELS.values()
    return list(dict.fromkeys(kernels))

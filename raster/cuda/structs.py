"""The structs that the rasterizer's kernels take. The C++ ones say what each field means."""

from collections.abc import Sequence
from typing import Annotated

from .arguments import Array, Floats, Pointer, Struct

CELL_FLOATS = 15
CAMERA_CONSTANTS = "width", "height", "near_plane", "far_plane", "eps2d", "antialiased"


class Projected(Struct):
    rows: Pointer
    boxes: Pointer
    padded: int
    stride: int

    @staticmethod
    def of(rows: Array, boxes: Pointer) -> "Projected":
        return Projected(rows=rows, boxes=boxes, padded=rows.shape[0], stride=rows.shape[1])


class Viewpoint(Struct):
    viewmat: Pointer
    intrinsics: Pointer
    constants: Annotated[Floats, CAMERA_CONSTANTS]


class GaussianArrays(Struct):
    means: Pointer
    quats: Pointer
    scales: Pointer
    opacities: Pointer
    sh: Pointer

    @staticmethod
    def of(arrays: Sequence[Pointer]) -> "GaussianArrays":
        means, quats, scales, opacities, sh = arrays
        return GaussianArrays(means=means, quats=quats, scales=scales, opacities=opacities, sh=sh)


class ProjectJob(Struct):
    gaussians: GaussianArrays
    viewpoint: Viewpoint
    projected: Projected
    count: int
    sh_stride: int


class Footprints(Struct):
    means2d: Pointer
    conics: Pointer
    opacities: Pointer
    depths: Pointer
    radii: Pointer


class ProjectForwardJob(Struct):
    inputs: ProjectJob
    footprints: Footprints


class ProjectBackwardJob(Struct):
    forward: ProjectJob
    gradients: GaussianArrays
    v_pose: Pointer


class PackedScene(Struct):
    means: Pointer
    symbols: Pointer
    groups: Pointer
    textures: Pointer
    gains: Pointer
    words: Pointer
    steps: Pointer
    bases: Pointer
    count: int
    higher: int


class PackedProjectJob(Struct):
    scene: PackedScene
    viewpoint: Viewpoint
    projected: Projected


class Segments(Struct):
    pieces: Pointer
    records: Pointer
    first_spare: int
    spares: int


class Tiles(Struct):
    header: Pointer
    halted: Pointer
    keys: Pointer
    spare_keys: Pointer
    tiles: Pointer
    order: Pointer
    batch_tiles: Pointer
    slots: Pointer
    lists: Pointer
    segments: Segments
    width: int
    height: int
    columns: int
    rows: int
    capacity: int
    tile_capacity: int


class BinJob(Struct):
    projected: Projected
    tiles: Tiles
    boxes_per_thread: int
    fill: int


class MergeJob(Struct):
    tiles: Tiles
    run: int


class MaskJob(Struct):
    projected: Projected
    tiles: Tiles


class Picture(Struct):
    pixels: Pointer
    row_stride: int
    pixel_stride: int
    channel_stride: int

    @staticmethod
    def of(image: Pointer) -> "Picture":
        row, pixel, channel = (0, 0, 0) if image is None else image.stride()
        return Picture(pixels=image, row_stride=row, pixel_stride=pixel, channel_stride=channel)


class BlendJob(Struct):
    projected: Projected
    tiles: Tiles
    image: Picture
    transmittance: Picture
    background: Pointer
    plain_background: Annotated[Floats, 3]
    write_alpha: int
    segment_checkpoints: Pointer
    unit_checkpoints: Pointer
    units: Pointer
    stops: Pointer
    head_budget: int
    cell: Annotated[Floats, CELL_FLOATS]


class BlendBackwardJob(Struct):
    forward: BlendJob
    v_image: Picture
    v_transmittance: Picture
    sums: Pointer


class CollectJob(Struct):
    projected: Projected
    v_rows: Pointer


class MedianJob(Struct):
    projected: Projected
    tiles: Tiles
    gaussians: Pointer

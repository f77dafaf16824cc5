"""The parts of a glTF document that Gaussians need."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

EXTENSION = "KHR_gaussian_splatting"
AXES = "LUF"
POINTS = 0
SRGB = "srgb_rec709_display"
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
TYPES = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}

Index = Annotated[int, Meta(ge=0)]
Triple = tuple[float, float, float]


def sh_attribute(degree: int, index: int) -> str:
    return f"{EXTENSION}:SH_DEGREE_{degree}_COEF_{index}"


class Part(Struct, rename="camel", omit_defaults=True):
    pass


class Asset(Part):
    version: Annotated[str, Meta(pattern=r"^\d{1,9}\.\d{1,9}$")]
    generator: str = ""
    extras: Any = None


class Buffer(Part):
    byte_length: Index
    uri: str | None = None


class BufferView(Part):
    buffer: Index
    byte_length: Index
    byte_offset: Index = 0
    byte_stride: Annotated[int, Meta(ge=1, le=1 << 16)] | None = None
    target: int | None = None


class SparsePart(Part):
    buffer_view: Index
    byte_offset: Index = 0
    component_type: Literal[5121, 5123, 5125] = 5125  # of indices


class Sparse(Part):
    count: Index
    indices: SparsePart
    values: SparsePart


class Accessor(Part):
    component_type: Literal[5120, 5121, 5122, 5123, 5125, 5126]
    count: Index
    type: str
    buffer_view: Index | None = None
    byte_offset: Index = 0
    normalized: bool = False
    sparse: Sparse | None = None
    min: Any = None
    max: Any = None


class Primitive(Part):
    attributes: dict[str, Index]
    mode: int = 4
    indices: Index | None = None
    extensions: dict[str, dict[str, Any]] | None = None


class Mesh(Part):
    primitives: list[Primitive]


class Perspective(Part):
    yfov: float
    aspect_ratio: float | None = None


class Lens(Part):
    perspective: Perspective | None = None


class Node(Part):
    mesh: Index | None = None
    camera: Index | None = None
    children: tuple[Index, ...] = ()
    matrix: Annotated[list[float], Meta(min_length=16, max_length=16)] | None = None
    translation: Triple = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: Triple = (1, 1, 1)


class Scene(Part):
    nodes: tuple[Index, ...] = ()


class Document(Part):
    asset: Asset
    extensions_used: tuple[str, ...] = ()
    extensions_required: tuple[str, ...] = ()
    scene: Index | None = None
    scenes: tuple[Scene, ...] = ()
    nodes: tuple[Node, ...] = ()
    meshes: tuple[Mesh, ...] = ()
    accessors: tuple[Accessor, ...] = ()
    buffer_views: tuple[BufferView, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    cameras: tuple[Lens, ...] = ()
    animations: tuple[Any, ...] = ()

"""The structs of math/halo.h and math/layers.h, which say what each field means."""

from typing import Annotated

from .cuda.arguments import Floats, Pointer, Struct


class Pool(Struct):
    rows: Pointer
    boxes: Pointer
    padded: int
    stride: int
    box_fields: int
    floats: int


class RouteJob(Struct):
    pool: Pool
    cells: Pointer
    hidden: Pointer
    routes: Pointer
    counts: Pointer
    in_view: Pointer
    rays: Annotated[Floats, 9]
    own: int
    ranks: int
    rank: int
    room: int
    width: int
    height: int


class PackHaloJob(Struct):
    pool: Pool
    routes: Pointer
    counts: Pointer
    firsts: Pointer
    records: Pointer
    origins: Pointer
    own: int
    room: int
    count: int


class UnpackHaloJob(Struct):
    pool: Pool
    records: Pointer
    own: int
    count: int


class Planes(Struct):
    channels: Pointer
    transmittance: Pointer
    count: int
    width: int
    height: int


class Strip(Struct):
    first: int
    top: int
    bottom: int
    end: int


class Messages(Struct):
    words: Pointer
    offsets: Pointer
    own: Pointer
    rank: int
    half: int


class Layer(Struct):
    planes: Planes
    strips: Pointer
    places: Pointer
    ranks: int
    most: int


class ChooseTilesJob(Struct):
    layer: Layer
    hidden: Pointer
    counts: Pointer
    hidden_count: Pointer
    even_empty: int


class PackLayerJob(Struct):
    layer: Layer
    messages: Messages
    counts: Pointer
    rooms: Pointer
    sizes: int


class StripLayers(Struct):
    messages: Messages
    background: Pointer
    strip: Strip
    ranks: int
    channels: int


class ComposeStripJob(Struct):
    layers: StripLayers
    picture: Planes


class DifferentiateStripJob(Struct):
    layers: StripLayers
    gradient: Planes
    answers: Messages
    scale: float
    abandoned: int


class UnpackGradientJob(Struct):
    layer: Layer
    answers: Messages
    hidden: Pointer
    scale: float

"""What rank 0 tells the others to do, and what they answer. None of it is pickled."""

from typing import Any

import msgspec
import numpy as np
import torch

from ..raster.records import Options
from ..splat.backends.step import LearningRates
from ..splat.camera import Camera
from ..splat.gaussians import Vector
from .comm import Link, counts_of

SAVINGS = "geometric", "transmittance", "consolidation"


class Order(msgspec.Struct, tag=True, frozen=True):
    pass


class Prepare(Order, frozen=True):
    """The first order: the part of the plan that all ranks must share."""

    version: str
    backend: str
    max_resident: int | None
    transport: str | None = None


class Readiness(msgspec.Struct, frozen=True):
    """A rank's answer to Prepare, and then rank 0's verdict. A refusal is an InputError's parts."""

    refusal: tuple[str, str, str] | None = None


class Begin(Order, frozen=True):
    sh_degree: int
    savings: frozenset[str]


class Receive(Order, frozen=True):
    """Rank 0 then sends that rank a piece of a table."""

    rank: int


class Settle(Order, frozen=True):
    """Moves the Gaussians to their cells. With a count, only the most opaque stay."""

    count: int | None = None


class Refine(Order, frozen=True):
    count: int
    fade: float


class Lens(msgspec.Struct, frozen=True):
    pose: list[list[float]]
    intrinsics: tuple[float, float, float, float]
    size: tuple[int, int]

    @staticmethod
    def of(camera: Camera) -> "Lens":
        fx, fy, cx, cy = map(float, (camera.fx, camera.fy, camera.cx, camera.cy))
        size = int(camera.width), int(camera.height)
        return Lens(camera.world_to_camera.tolist(), (fx, fy, cx, cy), size)

    def camera(self) -> Camera:
        return Camera(np.array(self.pose), *self.intrinsics, *self.size)


class Look(msgspec.Struct, frozen=True):
    lens: Lens
    options: Options
    sh_degree: int


class Lesson(msgspec.Struct, frozen=True):
    """A training step. Only `ranks` take part."""

    look: Look
    ranks: list[int]
    view: int
    background: Vector
    ssim_weight: float
    rates: LearningRates
    statistics: bool
    gain: Vector | None
    measure: bool


class Photo(Order, frozen=True):
    """A view's pixels at the size being trained, for a rank that lacks them."""

    view: int
    shape: tuple[int, int, int]
    pixels: bytes
    mask: bytes | None
    keep: bool = True  # or else only until the end of the next Train

    @property
    def size(self) -> tuple[int, int]:
        return self.shape[1], self.shape[0]


class Train(Order, frozen=True):
    lessons: list[Lesson]


class Draw(Order, frozen=True):
    look: Look
    background: list[float]


class Fetch(Order, frozen=True):
    """That rank then sends rank 0 every `stride`th Gaussian of a page, from `start` to `stop`."""

    rank: int
    page: int
    start: int
    stop: int
    stride: int = 1


class Stop(Order, frozen=True):
    pass


class Report(msgspec.Struct, frozen=True):
    """A rank's state after an order."""

    counts: list[int]  # of each page
    bounds: list[list[list[float]]]
    sent: dict[str, int]
    work: dict[str, int]
    peak_memory_mb: int | None


AnyOrder = Begin | Receive | Settle | Refine | Photo | Train | Draw | Fetch | Stop
REPORTED = Settle, Refine, Train, Draw  # the orders that every rank answers with a Report


def send(link: Link, purpose: str, message: msgspec.Struct, ranks: list[int]) -> None:
    data = torch.frombuffer(
        bytearray(msgspec.msgpack.encode(message, enc_hook=float)), dtype=torch.uint8
    )
    for part in counts_of([len(data)]), data:
        link.swap(purpose, dict.fromkeys(ranks, part), {})


def receive(link: Link, rank: int, kind: Any) -> Any:
    link.swap("", {}, {rank: (size := counts_of([0]))})
    link.swap("", {}, {rank: (data := torch.empty(int(size), dtype=torch.uint8, device="cpu"))})
    return msgspec.msgpack.decode(data.numpy().tobytes(), type=kind)

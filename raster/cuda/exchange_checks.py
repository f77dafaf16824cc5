"""Self-checks of the kernels that exchange halos and layers: three ranks in one process, on the
card and on the CPU."""

import numpy as np
import torch
from torch import Tensor

from .. import rows as layout
from ..cpu.kernels import CpuKernels
from ..exchange import HALO, Counts, Empty, HaloPacker, LayerPacker, Pool, Strip, tile_count
from ..native import Kernels
from .checked import expect_close
from .device import Device
from .kernels import CudaKernels

TOLERANCE = 1e-3  # a half float may be rounded the other way

_WIDTH, _HEIGHT, _CHANNELS = 70, 22, 4  # neither side is a whole number of tiles
_STRIPS = Strip(0, 0, 12, 16), Strip(0, 0, 0, 0), Strip(8, 12, _HEIGHT, _HEIGHT)
_RANKS = range(len(_STRIPS))
_OWN, _ROOM, _SPARE = 208, 208, 3
_WALLS = -np.inf, -0.4, 0.5, np.inf  # across x


def check_halos(card: Device) -> None:
    _compare(_halo(CudaKernels(card)), _halo(CpuKernels()))


def check_layers(card: Device) -> None:
    for half, spare in (True, _SPARE), (False, 0), (True, -1):  # the last voids the step
        _compare(_layers(CudaKernels(card), half, spare), _layers(CpuKernels(), half, spare))


def _compare(found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    for name, wanted in expected.items():
        # The ones keep it meaningful where all should be zero.
        ours, theirs = (
            torch.cat([t.cpu().double().flatten(), _noise(1) + 1]) for t in (found[name], wanted)
        )
        expect_close(f"the {name}", ours, theirs, TOLERANCE)


def _halo(kernels: Kernels) -> dict[str, Tensor]:
    """The routes are in any order, so each Gaussian's records are added up."""
    rows, boxes = _noise(3 * _OWN, layout.row_floats(_CHANNELS)), _noise(2, 3 * _OWN) * 6
    rows[:, layout.CENTRE] *= rows.new_tensor([_WIDTH, _HEIGHT])
    rows[:, layout.DEPTH] += 1
    boxes[:, ::5] = boxes[:, _OWN:] = 0
    extra = [0, 1, layout.DEPTH][: kernels.box_fields - 2]
    boxes = torch.cat([boxes, rows[:, extra].T])
    pool = Pool(rows.to(kernels.device), boxes.to(kernels.device), _OWN, _CHANNELS)
    cells = np.full((len(_RANKS), 2, 3), np.inf) * [[-1], [1]]
    cells[:, 0, 0], cells[:, 1, 0] = _WALLS[:-1], _WALLS[1:]
    rays = np.array([[0.02, 0.003, -0.7], [0, 0.02, -0.2], [0, 0, 1]])
    hidden = (torch.arange(tile_count(_WIDTH, _HEIGHT), device="cpu") < 9).byte().to(kernels.device)
    counts = Counts(len(_RANKS), kernels.device)
    packer = HaloPacker(kernels, _memory(kernels), counts, 1)
    packer.route(pool, rays, cells, (_WIDTH, _HEIGHT), hidden, _ROOM)
    records, origins = packer.pack(pool, counts.sizes[HALO].cpu().numpy() + _SPARE)
    packer.unpack(pool, records)
    halo = slice(_OWN, _OWN + len(records))
    rows, boxes = pool.rows[halo].cpu(), pool.boxes[:, halo].cpu()
    rest = boxes[2:].T if extra else rows[:, [0, 1, layout.DEPTH]]
    copies = torch.cat([rows, boxes[:2].T, rest], 1)
    return {
        "counts": counts.words,
        "hidden Gaussians": pool.boxes[0, :_OWN],
        "halo": copies.new_zeros(_OWN, copies.shape[1]).index_add_(0, origins.cpu(), copies),
    }


def _layers(kernels: Kernels, half: bool, spare: int) -> dict[str, Tensor]:
    device, shape = kernels.device, (_CHANNELS, _HEIGHT, _WIDTH)
    counts, found = [Counts(len(_RANKS), device) for _ in _RANKS], {}
    packers = [
        LayerPacker(kernels, _memory(kernels), counts[r], r, _STRIPS, shape, half) for r in _RANKS
    ]
    hidden = torch.zeros(len(_RANKS), tile_count(_WIDTH, _HEIGHT), dtype=torch.uint8, device="cpu")
    hidden[2, 3:5] = 1
    hidden = hidden.to(device)
    planes = _noise(len(_RANKS), _CHANNELS + 1, _HEIGHT, _WIDTH)
    planes[0, -1, :8, :32], planes[1, -1, 8:, 32:64] = 1e-3, 1  # opaque, and empty
    planes = planes.to(device)
    sizes, sent = [], []
    for r, packer in enumerate(packers):
        packer.choose(_pair(planes[r]), hidden[r], even_empty=False)
        found[f"counts of rank {r}"] = counts[r].words
        sizes.append((counts[r].sizes.cpu().numpy() + spare).clip(0))
        sent.append(packer.pack(sizes[r]))
    answers = []
    for r, packer in enumerate(packers):
        theirs = np.stack([own[:, r] for own in sizes], 1)
        arrived = packer.layers(theirs, sent[r])
        for part, messages in zip(arrived.parts, sent, strict=True):
            part.copy_(messages.parts[r])
        strip = planes.new_zeros(_CHANNELS + 1, _STRIPS[r].height, _WIDTH)
        packer.compose(arrived, _noise(_CHANNELS).to(device), _pair(strip))
        found[f"strip of rank {r}"] = strip
        answers.append(packer.gradients(theirs))
        gradient = (_noise(*strip.shape) - 0.4).to(device)
        packer.differentiate(_pair(gradient), answers[r], 8.0, abandoned=False)
    for r, packer in enumerate(packers):
        arrived = packer.gradients(sizes[r], answers[r])
        for part, messages in zip(arrived.parts, answers, strict=True):
            part.copy_(messages.parts[r])
        packer.unpack(arrived, _pair(planes[r]), 0.25, hidden[r])
    return {**found, "layers' gradients": planes, "hidden tiles": hidden}


def _pair(planes: Tensor) -> tuple[Tensor, Tensor]:
    return planes[:-1], planes[-1]


def _memory(kernels: Kernels) -> Empty:
    return lambda name, *shape: torch.zeros(shape, dtype=torch.float32, device=kernels.device)


def _noise(*shape: int) -> Tensor:
    generator = torch.Generator().manual_seed(len(shape))
    return torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu")

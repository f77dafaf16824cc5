"""A run's whole state in one safetensors file. docs/formats.md specifies it."""

import json
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..backends.parameters import STATE_FIELDS, Parameters, value_fields
from ..gaussians import LARGEST
from ..io.atomic import atomic_file
from ..io.run_file import RunFormat
from ..io.tensor_file import open_tensors
from ..pieces import PIECE, InPieces, Pieces
from .camera_opt.corrections import PHOTO_FIELDS, are_possible
from .settings import Settings
from .state import TrainState

FORMAT = "tilesplat-checkpoint"
VERSION = 2
_FILE = RunFormat(
    FORMAT, VERSION, "a tilesplat checkpoint", "Restore it from a copy, or start the run again."
)


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    position: TrainState
    table: InPieces[Parameters]
    capture: str  # a digest of the training views, so that no other capture resumes it
    antialiased: bool
    command: dict[str, Any] = field(default_factory=dict)  # kept for whoever drives the trainer
    photos: np.ndarray | None = None  # the corrections' state; version 1 has none


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    run = {
        "settings": asdict(checkpoint.settings),
        "position": asdict(checkpoint.position),
        "capture": checkpoint.capture,
        "antialiased": checkpoint.antialiased,
        "command": checkpoint.command,
    }
    header: dict[str, Any] = {"__metadata__": _FILE.metadata(run)}
    starts, end, photos = [], 0, b""
    if checkpoint.photos is not None:
        photos, shape = checkpoint.photos.astype("<f8").tobytes(), checkpoint.photos.shape
        header["photos"] = {"dtype": "F64", "shape": shape, "data_offsets": [0, end := len(photos)]}
    for name, shape in _shapes(len(checkpoint.table), checkpoint.settings).items():
        start, end = end, end + 4 * shape[0] * shape[1]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
        starts.append(start)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    # Laid out here, piece by piece, because the library can write only whole tensors.
    with atomic_file(path) as file:
        file.write(struct.pack("<Q", len(text)) + text)
        places = [file.tell() + start for start in starts]
        file.write(photos)
        for piece in checkpoint.table.pieces():
            for index, columns in enumerate((piece.values, piece.state)):
                file.seek(places[index])
                places[index] += file.write(columns[:].cpu().numpy().astype("<f4").data)


def _shapes(count: int, settings: Settings) -> dict[str, list[int]]:
    return {"values": [count, value_fields(settings.sh_degree)], "state": [count, STATE_FIELDS]}


@dataclass(frozen=True)
class _Run:
    settings: Settings
    position: TrainState
    capture: str
    antialiased: bool
    command: dict[str, Any]


def read_checkpoint(path: Path) -> Checkpoint:
    """Its Gaussians are read when they are asked for."""
    with _FILE.reading(path, "pt", _Run) as (file, run):
        count = sum(file.get_slice("values").get_shape()[:1])
        for name, shape in _shapes(count, run.settings).items():
            stored = file.get_slice(name)
            if not count or (stored.get_shape(), stored.get_dtype()) != (shape, "F32"):
                raise ValueError("its tensors do not match its settings")
        if run.position.refined_step > run.position.step:
            raise ValueError("its steps are out of order")
        photos = _photos(file)

    def pieces() -> Iterator[Parameters]:
        for first in range(0, count, PIECE):
            with open_tensors(path, "pt") as again:  # anew, so that what it has mapped is let go
                values, state = (
                    again.get_slice(n)[first : first + PIECE] for n in ("values", "state")
                )
                rows = torch.cat([values, state], 1)
                # Damaged rows become as padding is: never visible, and not exported.
                rows[~(values.abs().amax(1) < LARGEST)] = 0
                yield Parameters.from_rows(rows)

    return Checkpoint(**vars(run), table=Pieces(count, pieces), photos=photos)


def _photos(file: Any) -> np.ndarray | None:
    names = file.keys()
    if "photos" not in names:
        return None
    stored = file.get_slice("photos")
    if (stored.get_shape()[1:], stored.get_dtype()) != ([PHOTO_FIELDS], "F64"):
        raise ValueError("its corrections are misshapen")
    if not are_possible(photos := stored[:].numpy().copy()):
        raise ValueError("its corrections are not all numbers, or are out of range")
    return photos

"""A run's whole state in one safetensors file. docs/formats.md specifies it."""

import json
import os
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from ..backends.parameters import STATE_FIELDS, Parameters, value_fields
from ..errors import InputError
from ..gaussians import LARGEST
from ..io.atomic import atomic_file
from ..io.run_file import RunFormat, open_tensors
from ..scene import PIECE, InPieces, Pieces
from .camera_opt.optimizer import PHOTO_FIELDS, are_possible
from .schedule import TrainState
from .settings import Settings

FORMAT = "tilesplat-checkpoint"
VERSION = 2
RUN_CHECKPOINT = "checkpoint.safetensors"  # its name in the folder of a run
_SCENE_SUFFIXES = ".ply", ".tsplat", ".spz", ".sog", ".splat", ".ksplat", ".glb"
_FILE = RunFormat(
    FORMAT, VERSION, "a tilesplat checkpoint", "Restore it from a copy, or start the run again."
)


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    state: TrainState
    parameters: InPieces[Parameters]
    capture: str  # a digest of the training views, so that no other capture resumes it
    antialiased: bool
    command: dict[str, Any] = field(default_factory=dict)  # kept for whoever drives the trainer
    photos: np.ndarray | None = None  # the corrections' state; version 1 has none


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    run = {
        "settings": asdict(checkpoint.settings),
        "position": msgspec.to_builtins(checkpoint.state),
        "capture": checkpoint.capture,
        "antialiased": checkpoint.antialiased,
        "command": checkpoint.command,
    }
    header: dict[str, Any] = {"__metadata__": _FILE.metadata(run)}
    starts, end, photos = [], 0, b""
    if checkpoint.photos is not None:
        photos, shape = checkpoint.photos.astype("<f8").tobytes(), checkpoint.photos.shape
        header["photos"] = {"dtype": "F64", "shape": shape, "data_offsets": [0, end := len(photos)]}
    for name, shape in _shapes(len(checkpoint.parameters), checkpoint.settings).items():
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
        for piece in checkpoint.parameters.pieces():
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


def read_checkpoint(path: str | PathLike[str]) -> Checkpoint:
    """Reads a checkpoint, or the one in a run's folder. Its Gaussians are read on demand."""
    path = _find(Path(path))
    with _FILE.reading(path, "pt", _Run) as (file, run):
        count = sum(file.get_slice("values").get_shape()[:1])
        for name, shape in _shapes(count, run.settings).items():
            stored = file.get_slice(name)
            if not count or (stored.get_shape(), stored.get_dtype()) != (shape, "F32"):
                raise ValueError("its tensors do not match its settings")
        if run.position.densified_step > run.position.step:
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

    parameters = Pieces(count, pieces)
    return Checkpoint(
        run.settings, run.position, parameters, run.capture, run.antialiased, run.command, photos
    )


def _find(path: Path) -> Path:
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on some paths)
        path /= RUN_CHECKPOINT
    if not os.path.lexists(path):
        raise InputError(path, "there is no checkpoint to resume.", "Check the path.")
    if path.suffix.lower() in _SCENE_SUFFIXES:
        cause = "it is a scene file, which has no optimizer state to resume from."
        remedy = "To start a new run from it, give read_scene(path) instead of the path."
        raise InputError(path, cause, remedy)
    return path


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

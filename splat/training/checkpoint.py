"""A run's whole state in one safetensors file. docs/training.md specifies it."""

import json
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from ..atomic import atomic_file
from ..errors import InputError
from ..pieces import PIECE, InPieces, Pieces
from .corrections import PHOTO_FIELDS
from .position import Position
from .settings import Settings
from .table import STATE_FIELDS, Table, value_fields

FORMAT = "tilesplat-checkpoint"
VERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    position: Position
    table: InPieces[Table]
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
    metadata = {"format": FORMAT, "version": str(VERSION), "run": json.dumps(run)}
    header: dict[str, Any] = {"__metadata__": metadata}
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


def read_checkpoint(path: Path) -> Checkpoint:
    """Its Gaussians are read when they are asked for."""
    remedy = "Restore it from a copy, or start the run again."
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError("it is not a tilesplat checkpoint")
            if (version := int(metadata["version"])) > VERSION:
                remedy = "Upgrade tilesplat."
                raise ValueError(
                    f"its format is version {version}, and {VERSION} is the newest known"
                )
            return _parse(json.loads(metadata["run"]), file, path)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(path, f"cannot be resumed: {cause}.", remedy) from error


def _parse(run: dict[str, Any], file: Any, path: Path) -> Checkpoint:
    settings = Settings(**{**run["settings"], "background": tuple(run["settings"]["background"])})
    position = Position(**run["position"])
    for entry in fields(Position):
        value = getattr(position, entry.name)
        if not isinstance(value, entry.type) or not (value is None or value >= 0):  # pyright: ignore
            raise ValueError(f"its {entry.name} is {value!r}")
    count = sum(file.get_slice("values").get_shape()[:1])
    for name, shape in _shapes(count, settings).items():
        stored = file.get_slice(name)
        if not count or (stored.get_shape(), stored.get_dtype()) != (shape, "F32"):
            raise ValueError("its tensors do not match its settings")

    def pieces() -> Iterator[Table]:
        for first in range(0, count, PIECE):
            with safe_open(path, "pt") as again:  # anew, so that what it has mapped is let go
                parts = (again.get_slice(n)[first : first + PIECE] for n in ("values", "state"))
                yield Table.from_rows(torch.cat(list(parts), 1))

    table = Pieces(count, pieces)
    command = dict(run["command"])
    capture, antialiased = run["capture"], bool(run["antialiased"])
    return Checkpoint(settings, position, table, capture, antialiased, command, _photos(file))


def _photos(file: Any) -> np.ndarray | None:
    names = file.keys()
    if "photos" not in names:
        return None
    stored = file.get_slice("photos")
    if (stored.get_shape()[1:], stored.get_dtype()) != ([PHOTO_FIELDS], "F64"):
        raise ValueError("its corrections are misshapen")
    if not np.isfinite(photos := stored[:].numpy().copy()).all():
        raise ValueError("its corrections are not all numbers")
    return photos

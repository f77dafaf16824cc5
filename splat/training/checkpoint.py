"""A run's whole state in one safetensors file. docs/training.md specifies it."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from ..atomic import atomic_path
from ..errors import InputError
from .position import Position
from .settings import Settings
from .table import GEOMETRY, STATE_FIELDS, Columns, Table, to_blocks

FORMAT = "tilesplat-checkpoint"
VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    settings: Settings
    position: Position
    table: Table
    capture: str  # a digest of the training views, so that no other capture resumes it
    antialiased: bool
    command: dict[str, Any] = field(default_factory=dict)  # kept for whoever drives the trainer


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    run = {
        "settings": asdict(checkpoint.settings),
        "position": asdict(checkpoint.position),
        "capture": checkpoint.capture,
        "antialiased": checkpoint.antialiased,
        "command": checkpoint.command,
    }
    table = checkpoint.table.to(torch.device("cpu"))
    tensors = {"values": table.values[:], "state": table.state[:]}
    metadata = {"format": FORMAT, "version": str(VERSION), "run": json.dumps(run)}
    with atomic_path(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # safetensors makes its files private to their owner
        try:
            save_file(tensors, temporary, metadata)
        except SafetensorError as error:
            raise OSError(0, str(error)) from error
        temporary.chmod(mode)


def read_checkpoint(path: Path) -> Checkpoint:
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
            return _parse(json.loads(metadata["run"]), *map(file.get_tensor, ("values", "state")))
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(path, f"cannot be resumed: {cause}.", remedy) from error


def _parse(run: dict[str, Any], values: torch.Tensor, state: torch.Tensor) -> Checkpoint:
    settings = Settings(**{**run["settings"], "background": tuple(run["settings"]["background"])})
    position = Position(**run["position"])
    for entry in fields(Position):
        value = getattr(position, entry.name)
        if not isinstance(value, entry.type) or not (value is None or value >= 0):  # pyright: ignore
            raise ValueError(f"its {entry.name} is {value!r}")
    count = len(values)
    shapes = (count, GEOMETRY.stop + 3 * (settings.sh_degree + 1) ** 2), (count, STATE_FIELDS)
    if (values.shape, state.shape) != shapes or {values.dtype, state.dtype} != {torch.float32}:
        raise ValueError("its tensors do not match its settings")
    table = Table(Columns(to_blocks(values), count), Columns(to_blocks(state), count))
    command = dict(run["command"])
    return Checkpoint(settings, position, table, run["capture"], bool(run["antialiased"]), command)

"""What it takes to resume after any frame, and its safetensors file, which docs/formats.md
specifies."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from msgspec import Meta
from safetensors import SafetensorError
from safetensors.numpy import save
from torch import Tensor

from ..backends.parameters import value_fields
from ..camera import Camera
from ..datasets.reconstruction import MAX_COORDINATE
from ..io.atomic import atomic_file
from ..io.run_file import Measure, RunFormat, open_tensors
from ..train import checkpoint
from ..train.settings import MAX_SH_DEGREE
from .grid import Grid

FORMAT = "tilesplat-motion"
VERSION = 1
STATE_FILE = RunFormat(
    FORMAT,
    VERSION,
    "the state of a train-video run",
    "Restore it from a copy, or start again with --overwrite.",
)
_LARGEST_GAIN = 1e6


@dataclass(frozen=True)
class FrameState:
    """All that one frame passes to the next. The lists have an entry for each training camera, and
    the tensors stay on the device that trained them."""

    frame: int
    values: Tensor  # [N, fields], as in Parameters
    velocities: Tensor  # [N, 3], per frame
    dynamic_frames: Tensor  # [N] uint8: for how many more frames each Gaussian is dynamic
    colors: list[np.ndarray]  # [h, w, 3] uint8: each cell's colour when it last changed
    depths: list[np.ndarray]  # [h, w] float32: depth maps, up to a few frames old

    def to(self, device: torch.device) -> "FrameState":
        tensors = {k: v.to(device) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **tensors)


@dataclass(frozen=True)
class State:
    """A frame's state, with what stays the same throughout a run."""

    frame_state: FrameState
    gains: np.ndarray  # [training cameras, 3]
    near_plane: float
    rig: str  # the digest of the training cameras, so that no other footage resumes it
    command: dict[str, Any]  # a JSON record that is stored for the program that drives the run
    losses: Sequence[str] = ()  # the names of the custom ones

    def fits(self, cameras: Sequence[Camera]) -> bool:
        """Returns whether the state has a grid of the right size for each camera."""
        return [d.shape for d in self.frame_state.depths] == [Grid.of(c).shape for c in cameras]


def write_state(path: Path, state: State) -> None:
    frame_state = state.frame_state.to(torch.device("cpu"))
    arrays = {
        "values": frame_state.values.numpy(),
        "velocities": frame_state.velocities.numpy(),
        "wakeful": frame_state.dynamic_frames.numpy(),
        "gains": state.gains,
        **{f"colors.{camera}": colors for camera, colors in enumerate(frame_state.colors)},
        **{f"depths.{camera}": depths for camera, depths in enumerate(frame_state.depths)},
    }
    run = {
        "frame": frame_state.frame,
        "near_plane": state.near_plane,
        "rig": state.rig,
        "command": state.command,
        "losses": state.losses,
    }
    metadata = STATE_FILE.metadata(run)
    with atomic_file(path) as file:
        file.write(save({name: np.ascontiguousarray(a) for name, a in arrays.items()}, metadata))


@dataclass(frozen=True)
class _Run:
    frame: Annotated[int, Meta(ge=0, le=10**9)]
    near_plane: Measure
    rig: str
    command: dict[str, Any]
    losses: Sequence[str] = ()


def read_state(path: Path) -> State:
    with STATE_FILE.reading(path, "np", _Run) as (file, run):
        values = _array(file, "values", "F32", None, None)
        count, fields = values.shape
        velocities = _array(file, "velocities", "F32", count, 3)
        dynamic_frames = _array(file, "wakeful", "U8", count)
        gains = _array(file, "gains", "F64", None, 3)
        depths = [_array(file, f"depths.{i}", "F32", None, None) for i in range(len(gains))]
        colors = [_array(file, f"colors.{i}", "U8", *d.shape, 3) for i, d in enumerate(depths)]
        if not (
            count
            and fields in map(value_fields, range(MAX_SH_DEGREE + 1))
            and all((np.abs(array) < MAX_COORDINATE).all() for array in (values, velocities))
            and all(((np.abs(d) < MAX_COORDINATE) | np.isposinf(d)).all() for d in depths)
            and ((gains > 1 / _LARGEST_GAIN) & (gains < _LARGEST_GAIN)).all()
        ):
            raise ValueError("its tensors are damaged")
    on_host = partial(torch.tensor, device="cpu")
    tensors = on_host(values), on_host(velocities), on_host(dynamic_frames)
    frame_state = FrameState(run.frame, *tensors, colors, depths)
    return State(frame_state, gains, run.near_plane, run.rig, run.command, run.losses)


def read_state_or_checkpoint(path: Path) -> State | checkpoint.Checkpoint:
    """Reads what `VideoTrainer.save` wrote, which is a checkpoint until the first frame is done."""
    name = None
    with suppress(OSError, SafetensorError), open_tensors(path, "np") as file:
        name = (file.metadata() or {}).get("format")
    return checkpoint.read_checkpoint(path) if name == checkpoint.FORMAT else read_state(path)


def _array(file: Any, name: str, kind: str, *shape: int | None) -> np.ndarray:
    """Returns a tensor of the file, if it has that type and shape. None stands for any size."""
    stored = file.get_slice(name)
    sizes = stored.get_shape()
    fits = len(sizes) == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(shape, sizes, strict=True)
    )
    if not fits or stored.get_dtype() != kind:
        raise ValueError("its tensors are damaged")
    return file.get_tensor(name)

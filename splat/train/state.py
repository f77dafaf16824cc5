"""How far a run has come. With the table and the settings, this is all that resuming needs."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from ..io.run_file import Measure

# The limits are checked when a checkpoint is read.
_Count = Annotated[int, Meta(ge=0, le=1 << 62)]
_Size = Annotated[int, Meta(ge=1, le=1 << 62)]


@dataclass
class TrainState:
    first_count: _Size  # Gaussians at the start
    near_plane: Measure
    setup_seconds: Measure  # spent on the seeds; part of `seconds`
    step: _Count = 0
    seconds: Measure = 0.0  # spent training, not counting the time that the caller held the loop
    refined_step: _Count = 0  # when the Gaussians were last split and pruned
    refined_seconds: Measure = 0.0
    loss: Measure = 0.0  # smoothed
    rejected: _Count = 0  # updates skipped because a gradient was not finite
    memory_limit: _Size | None = None  # the count at which memory ran out, if it did
    sky_count: _Count = 0  # Gaussians in the dome, at the start

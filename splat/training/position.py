"""How far a run has come. With the table and the settings, this is all that resuming needs."""

from dataclasses import dataclass


@dataclass
class Position:
    first_count: int  # Gaussians at the start
    near_plane: float
    setup_seconds: float  # spent on the seeds; part of `seconds`
    step: int = 0
    seconds: float = 0.0  # spent training, not counting the time that the caller held the loop
    refined_step: int = 0  # when the Gaussians were last split and pruned
    refined_seconds: float = 0.0
    loss: float = 0.0  # smoothed
    rejected: int = 0  # updates skipped because a gradient was not finite
    memory_limit: int | None = None  # the count at which memory ran out, if it did
    sky_count: int = 0  # Gaussians in the dome, at the start

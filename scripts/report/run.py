"""All that is known of a run."""

from dataclasses import dataclass

from ...splat.sfm.record import Record
from ...splat.train.trainer import Trainer
from ..training.options import RunOptions
from .history import History


@dataclass(frozen=True)
class Run:
    trainer: Trainer
    options: RunOptions
    history: History
    solved: Record | None  # if the input had no poses
    poses: Record | None  # that, or the record of a solved capture that was the input

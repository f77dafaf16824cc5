"""What a meter says of a trainer."""

from ...splat.train.trainer import Progress
from ..console.progress import duration


def describe_progress(progress: Progress) -> str:
    counts = f"step {progress.step}  loss {progress.loss:.4f}  {progress.gaussians:,} Gaussians"
    return f"{counts}  {duration(progress.seconds_left)} left"

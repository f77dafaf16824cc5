"""One scene over many devices: `Cluster` for the trainer and `render`, and `Shards` for a training
loop of your own."""

from .cluster import Cluster
from .rasterizer import Shards

__all__ = ["Cluster", "Shards"]

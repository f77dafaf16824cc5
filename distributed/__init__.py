"""One scene over many devices."""

from .rasterizer import Shards

__all__ = ["Shards"]

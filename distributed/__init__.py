"""One scene over many devices."""

from .shards import Shards

__all__ = ["Shards"]

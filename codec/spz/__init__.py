"""Niantic's SPZ: fixed-point positions and bytes for the rest, compressed array by array."""

from .container import NAME, recognises
from .reader import read
from .writer import write

__all__ = ["NAME", "read", "recognises", "write"]

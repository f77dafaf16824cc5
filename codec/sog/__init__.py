"""PlayCanvas's SOG: one lossless WebP image per attribute, described by a meta.json."""

from .files import recognises
from .reader import read
from .writer import NAME, write

__all__ = ["NAME", "read", "recognises", "write"]

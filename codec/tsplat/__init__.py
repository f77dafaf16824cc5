""".tsplat: quantised geometry, and harmonics in BC1 and BC7 textures, the most important first."""

from .container import NAME
from .reader import open_packed, read, read_in_pieces, recognises
from .writer import check_options, write

__all__ = ["NAME", "check_options", "open_packed", "read", "read_in_pieces", "recognises", "write"]

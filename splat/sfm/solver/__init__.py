"""The solver's own process: the only code that imports pycolmap.

It stays apart from torch and Pillow, whose OpenMP and zlib clash with pycolmap's.
"""

from collections.abc import Callable

Report = Callable[[str, int, int], None]  # a stage's title, the work done and its total

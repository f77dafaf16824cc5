"""The solver's own process: the only code that imports pycolmap.

It stays apart from torch and Pillow, whose OpenMP and zlib clash with pycolmap's.
"""

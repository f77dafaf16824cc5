"""Mesh files. A format is one module, found through the table in `formats`."""

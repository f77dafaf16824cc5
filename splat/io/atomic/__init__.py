"""Writing so that a kill, a power cut or a full disk loses nothing and leaves nothing behind."""

from .temporary import TEMPORARY
from .writing import (
    atomic_file,
    atomic_files,
    clear_abandoned,
    cleared_temporaries,
    naming,
    scratch_folder,
)

__all__ = [
    "TEMPORARY",
    "atomic_file",
    "atomic_files",
    "clear_abandoned",
    "cleared_temporaries",
    "naming",
    "scratch_folder",
]

"""Writing so that a kill, a power cut or a full disk loses nothing and leaves nothing behind."""

from .writing import (
    atomic_file,
    atomic_files,
    clear_abandoned,
    cleared_temporaries,
    naming,
    scratch_folder,
)

__all__ = [
    "atomic_file",
    "atomic_files",
    "clear_abandoned",
    "cleared_temporaries",
    "naming",
    "scratch_folder",
]

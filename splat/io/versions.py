"""Refusing what a later tilesplat has stored. docs/formats.md has the promise."""

from pathlib import Path

from ..errors import InputError


def require_known(path: Path, version: object, newest: int) -> None:
    """`version` is whatever the file holds. Only a whole number counts, and none means 1."""
    if isinstance(version, int) and version > newest:
        cause = f"its format is version {version}, and {newest} is the newest known."
        raise InputError(path, cause, "Upgrade tilesplat.")

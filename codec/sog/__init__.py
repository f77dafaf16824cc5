"""PlayCanvas's SOG: one lossless WebP image per attribute, described by a meta.json."""

from .files import recognises
from .reader import read

__all__ = ["read", "recognises"]

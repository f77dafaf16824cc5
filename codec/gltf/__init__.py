"""Binary glTF with the KHR_gaussian_splatting extension."""

from .container import NAME, recognises
from .reader import read
from .writer import write

__all__ = ["NAME", "read", "recognises", "write"]

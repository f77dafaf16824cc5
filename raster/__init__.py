"""Gaussians in, pixels and gradients out."""

from .gsplat_call import rasterization

__all__ = ["rasterization"]

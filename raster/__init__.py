"""Gaussians in, pixels and gradients out."""

"""Splat video on a GPU."""

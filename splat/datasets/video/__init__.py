"""Synchronised footage from fixed cameras, read a frame at a time."""

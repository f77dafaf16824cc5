"""Decoding photos, checking them against their cameras, and making pinhole views of them."""

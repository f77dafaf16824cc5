"""Splat video. docs/tsvideo.md defines the format, and ../math holds its kernels."""

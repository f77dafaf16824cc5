"""The training step's CPU kernels."""

"""The training step's CUDA kernels."""

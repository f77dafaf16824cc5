"""The CUDA kernels beside their peers, in one run: `tilesplat bench --gpu`."""

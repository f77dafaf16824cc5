"""Morton (Z-order) sorting, which puts neighbours in space next to each other in memory."""

import torch
from torch import Tensor

_MORTON_SAMPLES = 4096
_MORTON_SPREADS = (16, 0xFF0000FF), (8, 0xF00F00F00F), (4, 0xC30C30C30C3), (2, 0x249249249249)


def morton_order(means: Tensor) -> Tensor:
    """Returns the indices that sort `means` [N, 3] along the curve. Space is contracted around
    the median point, so that far outliers do not take the grid's resolution from the rest."""
    if not len(means):
        return means.new_zeros(0, dtype=torch.int64)
    sample = means[:: max(1, len(means) // _MORTON_SAMPLES)]
    centre = sample.median(0).values
    radius = 2 * (sample - centre).abs().median() + 1e-30
    offsets = means - centre
    cells = ((offsets / (offsets.abs() + radius) + 1) * (2**15 - 1)).long()
    for shift, mask in _MORTON_SPREADS:
        cells = (cells | cells << shift) & mask
    return (cells[:, 0] | cells[:, 1] << 1 | cells[:, 2] << 2).argsort(stable=True)

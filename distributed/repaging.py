"""Sorting Gaussians into compact pages, without holding more than a page of them at a time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ..raster.rows import BLOCK
from ..splat.backends.parameters import LOG_SCALE, MEAN, Parameters
from ..splat.morton import morton_order
from ..splat.train.densify.edit import highest
from .pages import Page, Pager

# A Gaussian this many times as wide as the median, as those of the sky are, shows from far outside
# its neighbourhood. Such Gaussians get pages of their own, and the rest keep tight bounds.
LARGE = 8
_AXIS_SAMPLES = 512


def repaged(pager: Pager, pages: Sequence[Page], kept: Tensor, size: int | None) -> list[Page]:
    """Discards `pages`, and returns new ones of at most `size` with the Gaussians at `kept`. Each
    is in Morton order. An old page is freed as soon as the last of its Gaussians is copied."""
    parts = _ordered_parts(pager, pages, kept, size) if len(kept) else []
    last_part, new = dict.fromkeys(pages, 0), []
    for number, part in enumerate(parts[1:], 1):
        last_part |= {page: number for page, _, _ in by_page(pages, part)}
    for number, part in enumerate(parts):
        new.append(pager.add(gathered(pager, pages, part), loadable=True))
        for page in [page for page, last in last_part.items() if last == number]:
            pager.discard(page)
    for page in pages:
        pager.discard(page)
    return new


def column(pager: Pager, pages: Sequence[Page], fields: slice) -> Tensor:
    """Returns those fields of the values of all the pages, of which there is at least one."""
    return torch.cat([pager.read(page).values[fields] for page in pages])


def gathered(pager: Pager, pages: Sequence[Page], indices: Tensor) -> Parameters:
    """Returns a copy of the Gaussians at `indices`, which count through all the pages."""
    *others, (page, targets, places) = sorted(by_page(pages, indices), key=lambda p: len(p[1]))
    # The page that gives the most fills all the places, and the others then overwrite theirs.
    whole = pager.read(page).select(torch.zeros_like(indices).index_put_((targets,), places))
    for page, targets, places in others:
        part, blocks, lanes = pager.read(page).select(places), targets // BLOCK, targets % BLOCK
        whole.values.blocks[blocks, :, lanes] = part.values[:]
        whole.state.blocks[blocks, :, lanes] = part.state[:]
    return whole


def by_page(pages: Sequence[Page], indices: Tensor) -> Iterator[tuple[Page, Tensor, Tensor]]:
    """Yields each page that holds some of `indices`, with their places among those and in it."""
    ends = np.cumsum([page.count for page in pages]).tolist()
    numbers = torch.bucketize(indices, indices.new_tensor(ends), out_int32=True, right=True)
    groups = numbers.argsort(stable=True).split(numbers.bincount().tolist())
    for page, end, group in zip(pages, ends, groups, strict=False):
        if len(group):
            yield page, group, indices[group] - (end - page.count)


def _ordered_parts(
    pager: Pager, pages: Sequence[Page], kept: Tensor, size: int | None
) -> list[Tensor]:
    """Returns the indices of each new page's Gaussians."""
    means, parts = column(pager, pages, MEAN), [kept]
    if size and len(kept) > size:
        widths = torch.cat([pager.read(page).values[LOG_SCALE].amax(1) for page in pages])[kept]
        widths = widths.nan_to_num()
        # They are made up to whole pages with the next widest, which tightens the others for free.
        count = math.ceil((widths > widths.median() + math.log(LARGE)).sum() / size) * size
        is_large = highest(widths, min(count, len(kept))) if count else widths > math.inf
        groups, points = (kept[is_large].numpy(), kept[~is_large].numpy()), means.numpy()
        parts = [torch.from_numpy(leaf) for own in groups for leaf in _leaves(points, own, size)]
    return [part[morton_order(means[part])] for part in parts]


def _leaves(points: np.ndarray, indices: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Cuts those points by a k-d tree, into leaves of `size` but for the last. A view meets a third
    fewer of these than of runs along the Morton curve, which jumps."""
    if len(indices) <= size:
        yield from [indices] if len(indices) else []
        return
    sample = np.sort(points[indices[:: len(indices) // _AXIS_SAMPLES + 1]], 0)
    outliers = len(sample) // 10
    with np.errstate(all="ignore"):
        axis = (sample[-1 - outliers] - sample[outliers]).argmax()
    below = math.ceil(len(indices) / size) // 2 * size
    indices = indices[points[indices, axis].argpartition(below)]
    yield from _leaves(points, indices[:below], size)
    yield from _leaves(points, indices[below:], size)

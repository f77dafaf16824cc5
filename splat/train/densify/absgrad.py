"""Densification: prune the faint Gaussians, and split those that the photos pull hardest."""

import math

import torch
from torch import Tensor

from ....raster.reference import rotation_matrices
from ...backends.parameters import (
    BIASES,
    GEOMETRY,
    LOG_SCALE,
    LOGIT,
    MEAN,
    QUAT,
    STATISTICS,
    Parameters,
)
from ...morton import morton_order
from .. import hyperparameters

_OPACITY_MARGIN = 1e-4  # keeps logits finite


def refined(table: Parameters, count: int, fade: float = 0.0) -> Parameters:
    """A new table in Morton order, grown towards `count`. The old one is left as it was."""
    kept, score = candidates(table, fade)
    if not len(kept):  # pruning never empties the scene
        kept, score = candidates(table, None)
    return split(
        table, kept, score, split_count(count, len(kept), int(score.count_nonzero())), fade
    )


def candidates(table: Parameters, fade: float | None) -> tuple[Tensor, Tensor]:
    """The Gaussians that outlive a pruning (all, with no `fade`), and what splits would gain."""
    faintest = -1 if fade is None else max(hyperparameters.MIN_OPACITY, 2 * fade)
    kept = (table.values[LOGIT][:, 0].sigmoid() > faintest).nonzero()[:, 0]
    pull, sightings = table.state[STATISTICS][kept].unbind(1)
    # Between the mean over views, which favours the rarely seen, and the sum, which starves them.
    return kept, pull / sightings.clamp_min(1).sqrt()


def split_count(wanted: int, kept: int, pulled: int) -> int:
    return max(0, min(wanted - kept, math.ceil(kept * hyperparameters.MAX_SPLIT_SHARE), pulled))


def split(table: Parameters, kept: Tensor, score: Tensor, splits: int, fade: float) -> Parameters:
    """Of those `kept`, the ones with the highest score become two."""
    geometry = table.values[GEOMETRY]
    ranked = kept[score.argsort(descending=True, stable=True)]
    parents, others = ranked[:splits], ranked[splits:]

    geometry = torch.cat([geometry[others], *halves_of(geometry[parents])])
    sources, opacities = torch.cat([others, parents, parents]), geometry[:, LOGIT].sigmoid()
    # What came solid and has shown in no photo, like the sky behind the cameras, has nothing to
    # win its opacity back from.
    spared = (table.state[BIASES][sources, :1] == 0) & (opacities > hyperparameters.SOLID_OPACITY)
    geometry[:, LOGIT] = (opacities - fade * ~spared).logit(eps=_OPACITY_MARGIN)
    order = morton_order(geometry[:, MEAN])
    grown = table.select(sources[order])
    grown.values[GEOMETRY] = geometry[order]
    grown.state.blocks[:, STATISTICS] = 0
    grown.state.clear(order >= len(others))  # a parent's momentum would carry both halves one way
    return grown


def most_opaque(table: Parameters, count: int | None) -> Parameters:
    """At most `count` Gaussians, in Morton order."""
    kept = table.values[LOGIT][:, 0].argsort(descending=True, stable=True)[:count]
    return table.select(kept[morton_order(table.values[MEAN][kept])])


def halves_of(geometry: Tensor) -> tuple[Tensor, Tensor]:
    log_scales = geometry[:, LOG_SCALE]
    longest = torch.nn.functional.one_hot(log_scales.argmax(1), 3).to(geometry)
    axis = (rotation_matrices(geometry[:, QUAT]) * (longest * log_scales.exp())[:, None]).sum(2)
    shrink = (
        hyperparameters.SPLIT_SHORT_SCALE
        + (hyperparameters.SPLIT_LONG_SCALE - hyperparameters.SPLIT_SHORT_SCALE) * longest
    )
    first = geometry.clone()
    first[:, LOG_SCALE] += shrink.log()
    first[:, LOGIT] = (geometry[:, LOGIT].sigmoid() * hyperparameters.SPLIT_OPACITY).logit()
    second = first.clone()
    first[:, MEAN] += axis * hyperparameters.SPLIT_OFFSET
    second[:, MEAN] -= axis * hyperparameters.SPLIT_OFFSET
    return first, second

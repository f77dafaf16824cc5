"""Relocation of Gaussians under a fixed count.

A *spare* is a transparent Gaussian that holds a place. One that fades away becomes a spare, and
spares are used for splits and for new content.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..backends.parameters import (
    COLOR,
    GEOMETRY,
    LOG_SCALE,
    LOGIT,
    MEAN,
    QUAT,
    SECOND_MOMENT,
    STATISTICS,
    Parameters,
)
from ..gaussians import SH_DC
from ..train.densify.edit import split_halves
from ..train.hyperparameters import Hyperparameters
from . import hyperparameters as hp
from .change_detection import agreed
from .compositor import FrameContext
from .windows import WindowedView

_NEAREST, _FARTHEST = 0.15, 2.0  # the range of depths to spawn at, over the scene's median depth


def is_spare(values: Tensor) -> Tensor:
    return values[:, LOGIT.start] <= hp.SPARE_LOGIT


def with_spares(values: Tensor, count: int) -> Tensor:
    """Returns the values with `count` spares added. These lie on other Gaussians, and so change
    neither the scene's bounds nor its statistics."""
    places = torch.linspace(0, len(values) - 1, count, dtype=torch.float32, device="cpu")
    spares = values[places.long()]
    spares[:, LOGIT] = hp.SPARE_LOGIT
    spares[:, COLOR.stop :] = 0
    return torch.cat([values, spares])


def _has_faded(values: Tensor) -> Tensor:
    return values[:, LOGIT.start].sigmoid() < Hyperparameters.min_opacity


def finalize(dynamic: Parameters) -> Tensor:
    """Returns the values at the end of a frame. Gaussians that are occluded from every camera lose
    opacity, and those that have faded become spares."""
    values = dynamic.values[:]
    values[:, QUAT] = torch.nn.functional.normalize(values[:, QUAT])
    # The gradient by a Gaussian's colour is proportional to how much of it shows.
    shown = dynamic.state[SECOND_MOMENT][:, COLOR].sum(1).sqrt()
    values[shown < hp.OCCLUDED * shown.median(), LOGIT] -= hp.OCCLUDED_DECAY
    values[_has_faded(values), LOGIT] = hp.SPARE_LOGIT
    return values


def split_count(dynamic: int, spares: int, total: int) -> int:
    """Returns how many Gaussians may be split. Half of the initial spares are kept for spawning."""
    room = spares - int(total * hp.SPARE_SHARE / 2)
    return max(0, min(room, int(dynamic * hp.SPLIT_SHARE)))


def split(dynamic: Parameters, most: int) -> Parameters:
    """Splits the Gaussians with the largest absolute gradients. The second halves are added at the
    end."""
    rows = dynamic.rows()
    fields = dynamic.values.blocks.shape[1]
    absgrad_sum, visible_count = dynamic.state[STATISTICS].unbind(1)
    score = absgrad_sum / visible_count.clamp_min(1).sqrt() * ~_has_faded(rows)
    parents = score.argsort(descending=True, stable=True)[: min(most, int(score.count_nonzero()))]
    added = rows[parents]
    rows[parents, GEOMETRY], added[:, GEOMETRY] = split_halves(added[:, GEOMETRY])
    rows[parents, fields:], added[:, fields:] = 0, 0
    return Parameters.from_rows(torch.cat([rows, added]))


def wrong_cells(
    context: FrameContext, views: Sequence[WindowedView], dynamic: Parameters
) -> list[np.ndarray]:
    """Returns, for each view, a flat mask of the cells that are drawn wrongly."""
    return [_exceeds(view.draw_coarse(context, dynamic)[1]) for view in views]


def _exceeds(difference: Tensor) -> np.ndarray:
    return (difference.abs().amax(0) > hp.UNEXPLAINED).cpu().numpy().ravel()


def remove_floaters(
    views: Sequence[WindowedView], wrong: Sequence[np.ndarray], dynamic: Parameters
) -> None:
    """Turns into spares the Gaussians that cover a backdrop which most cameras see uncovered.
    Fading them by gradient would take many frames."""
    points = dynamic.values[MEAN].T.contiguous()
    voters, votes = points.new_zeros(2, len(dynamic), dtype=torch.int16)
    for view, cells in zip(views, wrong, strict=True):
        hits = view.observation.grid.locate(points)
        spoiled = cells & ~_exceeds(view.static_layers.backdrop.channels - view.colors)
        voters += hits.inside
        votes += hits.inside & hits.look_up(spoiled)
    floaters = agreed(votes, voters, hp.FLOATER_SHARE, len(views))
    logits = dynamic.values[LOGIT]
    logits[floaters] = hp.SPARE_LOGIT
    dynamic.values[LOGIT] = logits


def spawn(
    views: Sequence[WindowedView],
    wrong: Sequence[np.ndarray],
    fields: int,
    distance: float,
    random: np.random.Generator,
) -> Tensor:
    """Returns the values [P, fields] of new Gaussians, for what the cameras agree on and the scene
    lacks.

    Rays are cast through cells that are drawn wrongly. Each is tried at many depths, to find the
    one at which most other cameras see a wrongly drawn cell of the same colour.
    """
    share = min(1.0, hp.SPAWN_RAYS / max(1, sum(cells.sum() for cells in wrong)))
    rays = [
        _rays(view, np.flatnonzero(cells & (random.random(len(cells)) < share)), distance, random)
        for view, cells in zip(views, wrong, strict=True)
    ]
    points, widths, colors = map(np.concatenate, zip(*rays, strict=True))
    flat = torch.from_numpy(np.ascontiguousarray(points.reshape(-1, 3).T, np.float32))
    voters, votes = np.zeros((2, flat.shape[1]), np.int16)
    for view, cells in zip(views, wrong, strict=True):
        places, _, inside = (part.numpy() for part in view.observation.grid.locate(flat))
        voters += inside
        hits = np.flatnonzero(inside & cells.take(places))
        seen = view.observation.colors.reshape(-1, 3)[places[hits]] / 255
        votes[hits] += np.abs(seen - colors[hits // points.shape[1]]).max(1) < hp.SAME_COLOR
    ballots = torch.from_numpy(votes), torch.from_numpy(voters)
    votes = (votes * agreed(*ballots, hp.SPAWN_SHARE, len(views)).numpy()).reshape(widths.shape)
    found = np.flatnonzero(votes.any(1))
    best = found, votes.argmax(1)[found]

    values = np.zeros((len(found), fields), np.float32)
    values[:, MEAN], values[:, QUAT.start] = points[best], 1
    values[:, LOG_SCALE] = np.log(widths[best] / 2)[:, None]
    values[:, LOGIT] = -math.log(1 / hp.SPAWN_OPACITY - 1)
    values[:, COLOR] = (colors[found] - 0.5) / SH_DC
    return torch.from_numpy(values)


def _rays(
    view: WindowedView, cells: np.ndarray, distance: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns points [R, depths, 3] along the rays through `cells`, the width of a cell at each
    point [R, depths], and the cells' colours [R, 3]."""
    camera = view.observation.grid.camera
    directions = camera.rays(np.stack(np.divmod(cells, camera.width)[::-1], 1) + 0.5)
    places = np.arange(hp.SPAWN_DEPTHS) + random.random((len(cells), 1))
    depths = distance * _NEAREST * (_FARTHEST / _NEAREST) ** (places / hp.SPAWN_DEPTHS)
    points = camera.position + directions[:, None] * depths[..., None]
    return points, depths / camera.fx, view.observation.colors.reshape(-1, 3)[cells] / 255

"""A card on which each working buffer is an allocation of its own.

A stray access then leaves its allocation, and no buffer is mistaken for one that was written.
"""

import math
from dataclasses import replace
from functools import partial

import torch

from tilesplat.raster.cuda.arguments import WORKSPACE, Placeholder

from emulator.device import with_placeholders
from support.cards import make_card


def card_with_buffers_apart(name):
    card = make_card(name)
    card.prepare = partial(_prepare_apart, card, card.prepare)
    return card


def _prepare_apart(card, prepare, commands):
    """Each buffer of the workspace becomes a tensor of its own, which lives as long as it does."""
    fields = [field for command in commands for _, field in command.job.placeholders]
    parts = {f for f in fields if isinstance(f, Placeholder) and f.index == WORKSPACE}
    spans = sorted({(p.first_word, math.prod(p.shape)) for p in parts}, key=lambda span: -span[1])

    def moved(field):
        if field.index != WORKSPACE:
            return replace(field, index=field.index + len(spans))
        # The largest span that holds it: a field of the header lies within the counters.
        index = next(i for i, (at, size) in enumerate(spans) if 0 <= field.first_word - at <= size)
        return replace(field, index=1 + index, first_word=field.first_word - spans[index][0])

    def replay(tensors, floats):
        workspace, *others = tensors
        kept = vars(workspace).setdefault("apart", {})
        for span in set(spans) - set(kept):
            kept[span] = card.empty(span[1], dtype=torch.int32)
        return prepared([workspace, *map(kept.get, spans), *others], floats)

    prepared = prepare(
        [command._replace(job=with_placeholders(command.job, moved)) for command in commands]
    )
    return replay

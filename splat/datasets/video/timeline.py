"""Which of each camera's frames belong together."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from ..files import name_list


def synchronise(numbers: Mapping[str, list[int]], notes: list[str]) -> dict[str, list[int | None]]:
    """From each camera's ascending frame numbers: its number at each moment, or None.

    A moment needs more than half of the cameras.
    """
    if _share_numbers(list(numbers.values())):
        moments = {name: {number: number for number in own} for name, own in numbers.items()}
    else:
        notes.append("The cameras number their frames differently, so they are matched in order.")
        moments = {name: dict(enumerate(own)) for name, own in numbers.items()}
    counts = Counter(moment for own in moments.values() for moment in own)
    kept = sorted(moment for moment, count in counts.items() if 2 * count > len(numbers))
    lengths = {name: len(own) for name, own in numbers.items()}
    if odd := [f"{name} has {count}" for name, count in lengths.items() if count != len(kept)]:
        notes.append(
            f"The cameras differ in length. Most have {len(kept)} frames, which are used, but"
            f" {name_list(odd)}. Check that they start together."
        )
    strides = Counter(after - before for before, after in pairwise(kept))
    if len(strides) > 1:
        usual = min(strides, key=lambda stride: (-strides[stride], stride))
        jumps = [f"{a} to {b}" for a, b in pairwise(kept) if b - a >= 2 * usual]
        notes += [f"The frame numbers jump from {name_list(jumps)}."] * bool(jumps)
    return {name: [own.get(moment) for moment in kept] for name, own in moments.items()}


def _share_numbers(numbers: list[list[int]]) -> bool:
    """Whether a number means the same moment in all of them."""
    if len({own[0] for own in numbers}) == 1:
        return True
    if len({(len(own), own[-1] - own[0]) for own in numbers}) == 1:  # alike, but for an offset
        return False
    longest = set(max(numbers, key=len))
    return all(2 * len(longest.intersection(own)) > len(own) for own in numbers)

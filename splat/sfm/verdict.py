"""Telling the user which shots got no pose, why that happens, and what to do about it."""

from ..datasets.files import name_list
from ..errors import InputError
from ..notes import Note
from .job import Failure, Outcome
from .unposed import MIN_PHOTOS, Unposed

_EXPLANATIONS = {
    Failure.featureless: (
        "too little detail to match",
        "That happens with blur, darkness, sky and plain walls. Keep something textured in view.",
    ),
    Failure.unmatched: (
        "nothing in common with any other",
        "That happens after a jump in viewpoint, zoom or light, or if they show another scene."
        " Add views in between, each overlapping the last by two thirds.",
    ),
    Failure.apart: (
        "they match each other, but not the largest group",
        "That happens when a capture has a gap, or holds two scenes."
        " Add views that lead from one group to the other, or give each its own folder.",
    ),
    Failure.unplaced: (
        "they match others, but no position fits",
        "That happens when the camera turns on the spot, or the subject moves, mirrors or repeats."
        " Step sideways between views, and keep the subject still.",
    ),
}


def failure_notes(outcome: Outcome, noun: str) -> list[Note]:
    notes = []
    for failure, (cause, remedy) in _EXPLANATIONS.items():
        if names := [name for name, why in outcome.failures.items() if why == failure]:
            fact = f"No pose for {len(names)} of the {noun} ({cause}): {name_list(names)}."
            notes.append(Note(fact, remedy))
    return notes


def unsolvable(unposed: Unposed, outcome: Outcome) -> InputError:
    reasons = list(outcome.failures.values())
    commonest = max(Failure, key=reasons.count)
    cause, remedy = _EXPLANATIONS[commonest]
    count = f"{reasons.count(commonest)} of {len(reasons)} {noun_of(unposed)}"
    return InputError(unposed.path, f"no poses could be solved ({count}: {cause}).", remedy)


def too_few(unposed: Unposed, usable: int, notes: list[Note]) -> InputError:
    needed = f"at least {MIN_PHOTOS} different {noun_of(unposed)}"
    cause = f"solving poses takes {needed}, and it has {usable}."
    remedy = "Walk around the subject and take 20 or more views, each overlapping the last."
    return InputError(unposed.path, " ".join([cause, *map(Note.with_remedy, notes)]), remedy)


def noun_of(unposed: Unposed) -> str:
    return "frames" if unposed.is_video else "photos"

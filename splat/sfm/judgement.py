"""Judging a solved model: sound, weak, or without depth. A small reprojection error shows none of
that, since a model with few constraints fits them all."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..datasets.files import name_list
from ..notes import Note
from .model import Model
from .parallax import Parallax, measure_parallax
from .uncertainty import loose_shots

# A turn explains the matches if it leaves under this share of what a slide leaves. Turns measure up
# to two thirds, and slides along a wall 1.
TURN_OVER_SLIDE = 0.85
# The model's cameras turn on the spot if they turn by this many times their parallax. A hand's sway
# gives 15, and circling a subject before a far background up to 4.
TURN_OVER_PARALLAX = 6.0
# What a turn leaves unexplained, over what the model does. It is near 1 on a tripod. Up to the
# first, solvers make depth up; up to the second, there is some, as from a phone at arm's length.
NO_DEPTH_ERROR, LITTLE_DEPTH_ERROR = 3.0, 5.0
# With a long lens, a slide fits as well as a turn. Then it is a turn if that fits as closely as on
# a tripod, and the model's cameras turn by this many times their parallax.
TRIPOD_ERROR, TRIPOD_TURN = 1.5, 2.0
# Triangulation angles, in degrees. A hand that sways by 5 cm in a room gives 2, and the cameras of
# a small forward-facing capture give 6.
NO_DEPTH_ANGLE, LITTLE_DEPTH_ANGLE = 1.0, 3.0
NO_DEPTH_TURNING_ANGLE, LITTLE_DEPTH_TURNING_ANGLE = 3.0, 5.0
LEAST_SHARE = 2 / 3  # of the shots that get a pose; with fewer, those are seldom well placed
MOST_NAMED = 20  # solve.json lists them all

MOVE = (
    "Depth comes only from seeing a surface from several places."
    " Shoot it again, and step sideways between views."
)


@dataclass(frozen=True)
class Judgement:
    no_depth: str | None  # why nothing can be made of the shots
    warnings: list[Note]  # why the model is weak, if it is
    doubtful: list[str]  # the shots that may be misplaced


def judge(model: Model, shots: int, contradicted: Sequence[str], noun: str) -> Judgement:
    """`shots` were given to the solver, and `noun` is what to call them. The `contradicted` have
    matches that their poses do not fit."""
    parallax, placed, warnings = measure_parallax(model), len(model.names), []
    if parallax and (cause := _no_depth(parallax)):
        warning = Note(f"The model is weak, and its depth is made up: {cause}.", MOVE)
        return Judgement(f"the {noun} show no depth: {cause}", [warning], [])
    if parallax and (cause := _little_depth(parallax)):
        warnings.append(Note(f"The model is weak, and its depth may be wrong: {cause}.", MOVE))
    suspects = {*contradicted, *(model.names[shot] for shot in loose_shots(model))}
    if doubtful := [name for name in model.names if name in suspects]:
        fact = (
            f"The model is weak: the matches do not pin down {len(doubtful)} of the {placed} poses,"
            f" which may be several degrees off: {name_list(doubtful, MOST_NAMED)}."
        )
        remedy = "Add views between them and the rest, each overlapping the last by two thirds."
        warnings.append(Note(fact, remedy))
    if placed < LEAST_SHARE * shots:
        fact = f"The model is weak: it holds only {placed} of the {shots} {noun}."
        warnings.append(Note(fact, "Take views in smaller steps, of one still scene."))
    return Judgement(None, warnings, doubtful)


def _no_depth(parallax: Parallax) -> str | None:
    if _turned(parallax, NO_DEPTH_ERROR, NO_DEPTH_TURNING_ANGLE):
        return "the camera was turning on the spot, which gives no parallax"
    if parallax.angle < NO_DEPTH_ANGLE:
        return f"the camera stayed on the spot, with {parallax.angle:.1f}° of parallax"
    return None


def _little_depth(parallax: Parallax) -> str | None:
    if _turned(parallax, LITTLE_DEPTH_ERROR, LITTLE_DEPTH_TURNING_ANGLE):
        return "the camera was mostly turning on the spot, which gives little parallax"
    if parallax.angle < LITTLE_DEPTH_ANGLE:
        return f"the camera hardly moved, with {parallax.angle:.1f}° of parallax"
    return None


def _turned(parallax: Parallax, error_ratio: float, angle: float) -> bool:
    """The model's own angles count only when they are small: a made-up depth has wide ones."""
    pivots = parallax.turn > TURN_OVER_PARALLAX * parallax.angle
    beats_slide = parallax.turn_error < TURN_OVER_SLIDE * parallax.slide_error
    fits = parallax.turn_error < error_ratio * parallax.model_error
    on_tripod = (
        parallax.turn_error < TRIPOD_ERROR * parallax.model_error
        and parallax.turn > TRIPOD_TURN * parallax.angle
    )
    return on_tripod or (fits and (beats_slide or pivots)) or (pivots and parallax.angle < angle)

"""Testing whether the poses agree with the photos, under their format's convention or under one of
the others that exporters commonly use by mistake."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np

from ...errors import InputError
from ...notes import Note
from ..reconstruction import Points
from .colors import CLEARLY_BETTER, CONVINCING, agreement
from .matching import Pair, errors_of, inlier_share
from .thumbnails import PosedPhotos, evenly

# Inlier ratios of the matches. Real photos reach 0.8 to 0.95. Repeating patterns seen from far
# apart leave 0.3, and so do poses two or three degrees off. Chance gives under 0.2.
CERTAIN, CONFIRMED, DOUBTFUL = 0.75, 0.4, 0.2
_ENOUGH_MATCHES = 150  # to call poses wrong
_ENOUGH_GAINED = 20  # matches, to call other poses better
_BETTER_ODDS = 3  # how much another convention must raise the odds of an inlier
_EQUAL = 0.97  # of the best score: so alike that the commoner convention is taken
_FAR_OFF = 3.7  # tolerances, for the median match; poses two degrees off stay under 3
_SURE_PAIR, _SURE_PAIRS = 100, 3  # matches, and pairs with that many
_ANCHORS = 8
_RANKS = (
    0,
    3,
    15,
    63,
)  # among a sampled photo's neighbours: in a video, the nearest have hardly moved
_OPENCV_TO_OPENGL = np.diag([1.0, -1, -1])  # between OpenCV's camera axes and OpenGL's
_DIRECTIONS = ("right", "left"), ("down", "up"), ("forward", "back")
_AXES_NAMES = {"right, down, forward": "OpenCV's", "right, up, back": "OpenGL's"}
_INVERSIONS = {  # by whether the rotation and the translation are inverted; the commonest first
    (False, False): "",
    (True, True): "inverted",
    (True, False): "stored with their rotations transposed",
    (False, True): "stored with translations in place of positions",
}
MISREAD_REMEDY = "Other tools may misread the file."
_SIGNED_PERMUTATIONS = [
    np.eye(3)[list(order)] * signs
    for order, signs in product(permutations(range(3)), product((1.0, -1.0), repeat=3))
]
# The 24 rotations come before the mirrors. Among each, those that only reverse axes come first.
AXIS_CHANGES = sorted(_SIGNED_PERMUTATIONS, key=lambda change: bool(np.linalg.det(change) < 0))


def describe_change(change: np.ndarray) -> str:
    axes = (f"{'-' * int(row.sum() < 0)}{'xyz'[np.abs(row).argmax()]}" for row in change)
    return f"(x, y, z) to ({', '.join(axes)})"


@dataclass(frozen=True, eq=False)
class Convention:
    """An alternative reading of the numbers in a file of poses."""

    assumed_axes: np.ndarray  # [3, 3]: columns x, y and z of the format's camera, in ours
    axes: np.ndarray  # likewise, of the writer's
    rotation_inverted: bool
    translation_inverted: bool

    def applied(self, poses: np.ndarray) -> np.ndarray:
        """Rereads world-to-camera `poses` [N, 4, 4], which were read by the format's own rules."""
        rotations = poses[:, :3, :3].transpose(0, 2, 1)
        positions = -rotations @ poses[:, :3, 3:]
        stored = rotations @ self.assumed_axes
        to_world = stored.transpose(0, 2, 1) if self.rotation_inverted else stored
        if self.translation_inverted:
            positions = -to_world @ positions
        result = poses.copy()
        result[:, :3, :3] = self.axes @ to_world.transpose(0, 2, 1)
        result[:, :3, 3:] = -result[:, :3, :3] @ positions
        return result

    def __str__(self) -> str:
        faults = [_INVERSIONS[self.rotation_inverted, self.translation_inverted]]
        if (self.axes != self.assumed_axes).any():
            faults.append(f"in {_describe_axes(self.axes)}")
        return " and ".join(filter(None, faults))


def other_conventions(opengl_axes: bool) -> list[Convention]:
    """Lists the alternatives for a format with OpenGL's or OpenCV's axes, the commonest first."""
    assumed = _OPENCV_TO_OPENGL if opengl_axes else np.eye(3)
    usual = [assumed, _OPENCV_TO_OPENGL @ assumed]
    rare = [turn for turn in AXIS_CHANGES[:24] if not any((turn == axes).all() for axes in usual)]
    readings = [*product(_INVERSIONS, usual), *product(_INVERSIONS, rare)]
    return [Convention(assumed, axes, *inverted) for inverted, axes in readings[1:]]


def _describe_axes(axes: np.ndarray) -> str:
    words = ", ".join(_DIRECTIONS[np.abs(a).argmax()][int(a.sum() < 0)] for a in axes.T)
    return f"{_AXES_NAMES.get(words, 'other')} camera axes ({words})"


def likely_pairs(photos: PosedPhotos) -> list[tuple[int, int]]:
    """Returns pairs of photos that are neighbours by pose, by name, or by rotation alone, which no
    convention changes."""
    positions = photos.positions
    spread = np.median(np.linalg.norm(positions - np.median(positions, axis=0), axis=1)) or 1
    pairs = set()
    for anchor in evenly(len(photos), _ANCHORS) if len(photos) > 1 else ():
        turns = photos.turns_from(anchor)
        turns[anchor] = np.inf
        moves = np.linalg.norm(positions - positions[anchor], axis=1) / spread
        nearest = np.argsort(turns + moves, kind="stable")
        ranks = [rank for rank in _RANKS if rank <= len(photos) // 6 or rank == 3 < len(photos) - 1]
        for other in *nearest[ranks], turns.argmin(), (anchor + 1) % len(photos):
            pairs.add((min(anchor, int(other)), max(anchor, int(other))))
    return sorted(pairs)


def convention_by_colors(photos: PosedPhotos, points: Points, to_beat: float) -> Convention | None:
    """Returns the convention under which the seed points land on their own colours, if any."""
    conventions = other_conventions(photos.opengl_axes)
    thumbnails, poses = zip(*photos.sample(), strict=True)
    scores = [
        agreement(points, zip(thumbnails, convention.applied(np.array(poses)), strict=True))
        for convention in conventions
    ]
    if max(scores) < max(CONVINCING, CLEARLY_BETTER * to_beat):
        return None
    return _first_best(conventions, scores)


def convention_by_matches(
    photos: PosedPhotos, pairs: Sequence[Pair], seeds_disagree: bool, notes: list[str]
) -> Convention | None:
    """Returns a convention that fits the matches far better than the format's own, if any. Raises
    InputError for poses that no convention repairs."""
    errors, given = errors_of(pairs, photos.poses), inlier_share(pairs, photos.poses)
    if given >= CERTAIN or not pairs:
        return None

    def is_better(share: float) -> bool:
        odds_rise = share * (1 - given) >= _BETTER_ODDS * given * (1 - share)
        return odds_rise and share > DOUBTFUL and (share - given) * len(errors) >= _ENOUGH_GAINED

    conventions = other_conventions(photos.opengl_axes)
    shares = [inlier_share(pairs, convention.applied(photos.poses)) for convention in conventions]
    for shift, whose in (1, "before"), (-1, "after"):
        share = inlier_share(pairs, np.roll(photos.poses, shift, axis=0))
        if share > max(shares) and share >= CONFIRMED and is_better(share):
            cause = f"each photo fits the pose of the one {whose} it, and not its own."
            remedy = "Was a photo added, removed or renumbered? Export the poses again."
            raise InputError(photos.source, cause, remedy)
    if is_better(max(shares)):
        return _first_best(conventions, shares)
    if len(errors) < _ENOUGH_MATCHES or given >= DOUBTFUL:
        return None
    # A repeating pattern gives false matches even under true poses. A refusal therefore needs pairs
    # with too many matches to be false, or seed points that disagree too.
    sure = [np.median(p.errors(photos.poses)) for p in pairs if len(p.first_rays) >= _SURE_PAIR]
    if len(sure) < _SURE_PAIRS and not seeds_disagree:
        return None
    fit = f"{given:.0%} of {len(errors):,} details that neighbouring photos share are where the"
    if min(np.median(errors), np.median(sure or errors)) > _FAR_OFF:
        raise InputError(
            photos.source,
            f"its cameras do not fit its photos: only {fit} cameras put them, and no other"
            " convention of axes or matrices does much better.",
            "Check that each pose is listed with its own photo, and that the focal length and the"
            " principal point are in pixels of the stated size. Or solve the poses again: give"
            " train-scene or solve_poses a folder of the photos alone.",
        )
    remedy = "Check the focal length and the principal point, or solve the poses again."
    notes.append(Note(f"The cameras fit the photos only roughly: {fit} cameras put them.", remedy))
    return None


def reread(photos: PosedPhotos, convention: Convention, notes: list[str]) -> PosedPhotos:
    fact = (
        f"The poses in {photos.source.name} fit the photos only if they are {convention},"
        " so they are read that way."
    )
    notes.append(Note(fact, MISREAD_REMEDY))
    return replace(photos, poses=convention.applied(photos.poses))


def _first_best(conventions: Sequence[Convention], scores: Sequence[float]) -> Convention:
    return conventions[int(np.argmax(np.array(scores) >= _EQUAL * max(scores)))]

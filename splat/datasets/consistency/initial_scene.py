"""Testing whether a scene that training starts from is in the capture's coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from ...errors import InputError
from ...gaussians import SH_DC, Gaussians, Vector
from ...notes import Note
from ...scene import InPieces, Pieces
from ...transform import transformed
from ..capture import Capture
from ..reconstruction import Points
from .colors import (
    CONVINCING,
    agreement,
    agreement_in_view,
    color_correlation,
    has_true_colors,
    overrules,
    sample_of,
)
from .matching import Surface, matched_pairs, shape_points, surface_of, triangulated
from .poses import AXIS_CHANGES, MISREAD_REMEDY, describe_change, likely_pairs
from .thumbnails import PosedPhotos

INITIAL_SCENE = "the initial scene"  # the source of its errors
_SOLID = 0.25  # opacity; fainter Gaussians may have any colour
_FEWEST_SOLID = 300  # fewer have no shape to judge
_FIRST_VIEWS = 2  # a trained scene's home camera is one of its run's first views


@dataclass(frozen=True, eq=False)
class _Alignment:
    """A candidate transform, which takes a scene's means to linear @ mean + origin."""

    linear: np.ndarray
    origin: np.ndarray
    description: str

    def points(self, points: Points) -> Points:
        return replace(points, positions=points.positions @ self.linear.T + self.origin)

    def scene(self, scene: Gaussians) -> Gaussians:
        x, y, z = self.origin.tolist()
        return replace(transformed(scene, self.linear), origin=(x, y, z))


def align_to_capture(
    capture: Capture, scene: InPieces[Gaussians], notes: list[str]
) -> InPieces[Gaussians]:
    """Runs `align_scene` against a loaded capture."""
    origin = np.array(capture.origin)
    photos = PosedPhotos.of_views(capture.training_views, origin)
    seeds = Points(capture.points + origin, capture.point_colors).finite()
    return align_scene(scene, photos, seeds, capture.origin, notes)


def align_scene(
    scene: InPieces[Gaussians], photos: PosedPhotos, seeds: Points, origin: Vector, notes: list[str]
) -> InPieces[Gaussians]:
    """Returns the scene, transformed if one clear transform aligns it with the photos. Raises
    InputError if it lies elsewhere.

    `photos` and `seeds` are in absolute coordinates, with the capture's `origin` added.
    """
    first, points = next(scene.pieces()), _centres(scene, 2 * shape_points(len(photos)))
    as_given, *others = _candidate_alignments(first, photos, np.array(origin))
    sample, posed = sample_of(points), photos.sample()
    colored = has_true_colors(sample)
    if colored:
        given, *scores = (agreement(move.points(sample), posed) for move in (as_given, *others))
        if overrules(max(scores), given):
            move = others[int(np.argmax(scores))]
            fact = f"To fit the photos, the initial scene is {move.description}."
            notes.append(Note(fact, MISREAD_REMEDY))
            return Pieces(len(scene), lambda: map(move.scene, scene.pieces()))
        if given >= CONVINCING or agreement_in_view(as_given.points(points), posed) >= CONVINCING:
            return scene
    # Photos that were edited, lit anew or posed roughly differ from it in colour, not in shape.
    surface = _surface(photos, seeds) if colored and len(points) >= _FEWEST_SOLID else None
    if surface and surface.is_met_by(KDTree(as_given.points(points).positions)):
        return scene
    if surface and _is_part(as_given.points(sample), photos, seeds):
        return scene
    is_seen = photos.see(as_given.points(sample))
    if is_seen and not surface:
        return scene
    symptom = "it does not look like the photos from their cameras"
    raise InputError(
        INITIAL_SCENE,
        f"it is not in this capture's coordinates: {symptom if is_seen else 'no camera sees it'}.",
        "Start from a scene that was trained on these poses and not moved since, or from none."
        " Each solve has coordinates of its own, and some trainers rescale theirs.",
    )


def _centres(scene: InPieces[Gaussians], count: int) -> Points:
    """Returns a sample of the means, relative to the scene's origin, with their base colours."""
    rows, random = [], np.random.default_rng(0)
    for piece in scene.pieces():
        wanted = min(len(piece), len(piece) * count // len(scene) + 1)
        chosen = random.choice(len(piece), wanted, replace=False)
        fields = piece.means[chosen], piece.sh[chosen, 0], piece.logit_opacities[chosen, None]
        rows.append(np.hstack([field.detach().cpu().double().numpy() for field in fields]))
    table = np.concatenate(rows)
    solid = table[:, 6] > np.log(_SOLID / (1 - _SOLID))
    table = table[solid] if np.count_nonzero(solid) >= _FEWEST_SOLID else table
    colors = np.nan_to_num(0.5 + SH_DC * table[:, 3:6]).clip(0, 1)
    return Points(table[:, :3], np.rint(255 * colors).astype(np.uint8)).finite()


def _candidate_alignments(
    scene: Gaussians, photos: PosedPhotos, origin: np.ndarray
) -> Iterator[_Alignment]:
    """Yields the transforms to try, starting with the identity."""
    own, same = np.array(scene.origin), np.eye(3)
    yield _Alignment(same, own, "")
    for change in AXIS_CHANGES[1:]:
        yield _Alignment(change, change @ own, f"turned from {describe_change(change)}")
    if (own != origin).any():  # editors drop the comment that holds a survey's origin
        yield _Alignment(same, origin, "given the capture's origin")
    if home := scene.home:
        for name, pose in zip(photos.names, photos.poses[:_FIRST_VIEWS], strict=False):
            move = np.linalg.inv(pose) @ home.world_to_camera
            yield _Alignment(move[:3, :3], move[:3, 3], f"moved to have {name} as its home")


def _surface(photos: PosedPhotos, seeds: Points) -> Surface | None:
    sample = sample_of(seeds)
    if has_true_colors(sample) and (surface := _seen_from(photos, sample)):
        return surface
    return triangulated(matched_pairs(photos, likely_pairs(photos)), photos.poses)


def _seen_from(photos: PosedPhotos, points: Points) -> Surface | None:
    distances = KDTree(photos.positions).query(points.positions)[0]
    return surface_of(points.positions, np.asarray(distances))


def _is_part(centres: Points, photos: PosedPhotos, seeds: Points) -> bool:
    """Returns whether the scene is a crop. A crop is far from most seed points, but lies on some
    and shares their colours."""
    seeds, own = sample_of(seeds, shape_points(len(photos))), _seen_from(photos, centres)
    if not (own and seeds):
        return False
    tree = KDTree(seeds.positions)
    if not own.is_met_by(tree):
        return False
    nearest = seeds.colors[tree.query(centres.positions)[1]]
    return color_correlation(centres.colors, nearest) >= CONVINCING

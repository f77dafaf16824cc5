"""The order of the checks. Seed points that land on their own colours vouch for everything, and
are quick to try. Failing that, photos are matched, which tests the cameras by themselves."""

from ..reconstruction import Points
from .colors import CONVINCING, STANDS_OUT, agreement_in_view, has_true_colors, overrules, sample_of
from .epipolar import Matcher
from .focal import refuse_focal_by_colors, refuse_focal_by_matches
from .posed_photos import PosedPhotos
from .poses import convention_by_colors, convention_by_matches, likely_pairs, reread
from .seeds import best_change, changed, checked_by_matches, color_scores


def reconcile(
    photos: PosedPhotos, points: Points, matcher: Matcher, notes: list[str]
) -> tuple[PosedPhotos, Points]:
    """Repairs what has one clear repair, with a note, and raises InputError for the rest."""
    if not photos:
        return photos, points  # loading will say why there are none
    sample, posed = sample_of(points), photos.sample()
    scores = color_scores(photos, sample) if posed and has_true_colors(sample) else None
    if scores is not None:
        change = best_change(scores)
        if scores[0] >= CONVINCING and not change:
            return photos, points
        if convention := convention_by_colors(photos, sample, scores.max()):
            return reread(photos, convention, notes), points
        if overrules(scores[change], scores[0]):
            return photos, changed(points, change, notes)
    if agreement_in_view(points, posed) >= CONVINCING:
        return photos, points
    if scores is not None:
        refuse_focal_by_colors(photos, sample, scores.max())
    pairs = matcher.pairs(likely_pairs(photos))
    seeds_disagree = scores is not None and scores[0] < STANDS_OUT
    if convention := convention_by_matches(photos, pairs, seeds_disagree, notes):
        photos = reread(photos, convention, notes)
        scores = None if scores is None else color_scores(photos, sample)
    refuse_focal_by_matches(photos, pairs)
    return photos, checked_by_matches(photos, pairs, points, scores, notes)

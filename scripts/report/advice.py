"""What went less than well in a run, and what to do about each thing."""

import re
from collections.abc import Iterable, Iterator
from statistics import median

from ...splat.datasets.files import name_list
from ...splat.notes import Note
from .gallery import Gallery
from .run import Run
from .verdict import FAIR_PSNR, GOOD_PSNR, SOUND_SHAPE, Scores

FEW_PHOTOS = 20
WIDE_GAP = 5.0  # dB, between training views and held-out ones
OUTLIER = 6.0  # dB under the median view

# For the loader's and the trainer's notes, by what they say. The others are only information.
_REMEDIES = {
    "^Skipped .* updates": "A few do no harm. If the scene has holes, try another --seed.",
    r"^Skipped .*\(its camera": "To use it, solve the poses again.",
    "^Skipped ": "To use it, correct or replace it, or solve the poses again.",
    "^The cameras? of ": "If that is a mistake, remove the photo or solve the poses again.",
    "stand in one place": "It holds up only from there. Step sideways between photos.",
    "are read that way|are turned to fit|^To fit the photos": "Other tools may misread the file.",
    "only roughly": "Check the focal length and the principal point, or solve the poses again.",
    "not where the cameras see": "For a better start, export the points with the poses.",
    "^Passed over ": "To use it, export it again.",
    "has a time": "Keep the photos of one moment, or mask what moves.",
    "^Camera .* is left out": "To use it, restore its footage or calibrate it again.",
    "damaged colour profile": "Export them again.",
    "name a mask that is missing": "Restore the masks, or correct their paths.",
    "are missing": "Restore them, under the names that they had when the poses were solved.",
    "repeat an earlier one": "List each photo once.",
    "none is masked": "Name each mask after its photo, as in a.jpg.png or a.png.",
    "left out: ": "Add photos that bridge the gap between the models, and solve the poses again.",
    "full-size photos are absent": "For more detail, restore the photos in images/.",
    "which is missing": "Training starts better with the points of the pose solver.",
    "are not finite": "Export the model again.",
    "do not fit in memory": "Use a larger --downscale, or a smaller --preset.",
    "^Memory ran out": "Use a larger --downscale, or page the scene with --max-resident.",
}


def with_remedies(facts: Iterable[str]) -> list[Note]:
    return [
        fact
        if isinstance(fact, Note)
        else Note(fact, next((r for said, r in _REMEDIES.items() if re.search(said, fact)), ""))
        for fact in facts
    ]


def on_photo_count(photos: int) -> list[Note]:
    if photos >= FEW_PHOTOS:
        return []
    fact = f"With only {photos} photos, the scene will hold up only near their viewpoints."
    return [Note(fact, "Take 50 or more, from all around and at several heights.")]


def run_notes(run: Run, scores: Scores, shown: Gallery) -> list[Note]:
    """Warnings that a good score disproves are left out."""
    capture = run.trainer.capture
    holds_up = (scores.held_out or 0) >= GOOD_PSNR
    return [
        *_on_results(scores, shown),
        *(run.poses.notes if run.poses else ()),
        *with_remedies([*capture.notes, *run.trainer.notes()]),
        *(() if holds_up else on_photo_count(len({view.path for view in capture.views}))),
    ]


def _on_results(scores: Scores, shown: Gallery) -> Iterator[Note]:
    if scores.has_had_time and scores.has_shape_under(SOUND_SHAPE):
        yield Note(
            "Neighbouring photos do not agree at the scene's depths, so new views will be fog.",
            "More training will not help. Check the focal length, mask whatever moved, or give"
            " train-scene the photos alone, so that it solves their poses.",
        )
        return
    if scores.fairest < GOOD_PSNR and scores.is_brief:
        fact = f"The run was short: {scores.steps:,} steps, or {scores.passes:.1f} for each view."
        yield Note(fact, "Train on with --resume and a larger --steps or --time.")
        return
    if scores.fit < FAIR_PSNR:
        yield Note(
            f"The scene fits even its training views poorly, at {scores.fit:.1f} dB.",
            "Train for longer. If that does not help, the photos disagree: mask whatever moved,"
            " and try --exposure and --refine-poses, or solve the poses again.",
        )
    if scores.fairest < GOOD_PSNR and (gap := scores.fit - scores.fairest) > WIDE_GAP:
        yield Note(
            f"Held-out views score {gap:.1f} dB under training views, so new views show flaws.",
            "Add photos between the present viewpoints. Lock the exposure.",
        )
    least = min(median(shown.psnrs.values()) - OUTLIER, FAIR_PSNR)
    if poor := [name for name, psnr in shown.psnrs.items() if psnr < least]:
        yield Note(
            f"Over {OUTLIER:g} dB under the median view: {name_list(poor)}.",
            "Look for blur, something that moved, or a part of the scene that few photos see.",
        )

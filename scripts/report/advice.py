"""What went less than well in a run, and what to do about each thing."""

import re
from collections.abc import Iterable, Iterator
from statistics import fmean, median

from ...splat.captures.files import name_list
from ...splat.poses.note import Note
from .gallery import Gallery
from .run import Run

FEW_PHOTOS = 20
FEW_PASSES = 5  # over the photos
POOR_FIT = 20.0  # dB, on views that were trained on
WIDE_GAP = 5.0  # dB, between those and held-out ones
OUTLIER = 6.0  # dB under the median view

# For the loader's and the trainer's notes, by what they say. The others are only information.
_REMEDIES = {
    "^Skipped .* updates": "A few do no harm. If the scene has holes, try another --seed.",
    "^Skipped ": "Copy it from the camera again, and check its mask if it has one.",
    "name a mask that is missing": "Restore the masks, or correct their paths.",
    "are missing": "Restore them, under the names that they had when the poses were solved.",
    "repeat an earlier one": "List each photo once.",
    "none is masked": "Name each mask after its photo, as in a.jpg.png or a.png.",
    "left out: ": "Add photos that bridge the gap between the models, and solve the poses again.",
    "full-size photos are absent": "For more detail, restore the photos in images/.",
    "no seed points|which is missing": "Training starts better with the points of the pose solver.",
    "are not finite": "Export the model again.",
    "do not fit in memory": "Use a larger --downscale, or a smaller --preset.",
    "^Memory ran out": "Use a larger --downscale, or page the scene with --max-resident.",
}


def with_remedies(facts: Iterable[str]) -> list[Note]:
    return [
        Note(fact, next((r for said, r in _REMEDIES.items() if re.search(said, fact)), ""))
        for fact in facts
    ]


def on_photo_count(photos: int) -> list[Note]:
    if photos >= FEW_PHOTOS:
        return []
    fact = f"With only {photos} photos, the scene will hold up only near their viewpoints."
    return [Note(fact, "Take 50 or more, from all around and at several heights.")]


def run_notes(run: Run, tested: Gallery, trained: Gallery) -> list[Note]:
    capture = run.trainer.capture
    return [
        *(run.solved.notes if run.solved else ()),
        *with_remedies([*capture.notes, *run.trainer.notes()]),
        *on_photo_count(len({view.path for view in capture.views})),
        *_on_results(run, tested, trained),
    ]


def _on_results(run: Run, tested: Gallery, trained: Gallery) -> Iterator[Note]:
    passes = run.trainer.position.step / len(run.trainer.capture.training_views)
    fit = fmean(trained.psnrs.values())
    if passes < FEW_PASSES:
        fact = f"Each view was trained on only {passes:.1f} times."
        yield Note(fact, "Train on with --resume and a larger --steps or --time.")
    elif fit < POOR_FIT:
        yield Note(
            f"The scene fits even its training views poorly, at {fit:.1f} dB.",
            "Train for longer. If that does not help, the photos disagree:"
            " try --exposure and --refine-poses, and mask whatever moved.",
        )
    if tested.psnrs and (gap := fit - fmean(tested.psnrs.values())) > WIDE_GAP:
        yield Note(
            f"Held-out views score {gap:.1f} dB under training views, so new views show flaws.",
            "Add photos between the present viewpoints. Lock the exposure.",
        )
    psnrs = (tested if tested.psnrs else trained).psnrs
    usual = median(psnrs.values())
    if poor := [name for name, psnr in psnrs.items() if psnr < usual - OUTLIER]:
        yield Note(
            f"Over {OUTLIER:g} dB under the median view: {name_list(poor)}.",
            "Look for blur, something that moved, or a part of the scene that few photos see.",
        )

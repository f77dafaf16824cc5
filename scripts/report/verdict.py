"""Whether a run worked, in a few plain words, and what to run next."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

import numpy as np
from typer import Exit

from ...splat import View
from ...splat.io.shell import command_line
from ...splat.notes import Note
from ...splat.rendering.evaluation import decibels

# In dB. The papers' best scores on real outdoor captures lie between these two.
GOOD_PSNR, FAIR_PSNR = 25.0, 20.0
FEW_PASSES, FEW_STEPS = 5, 300  # with less of either, a low score says nothing of the capture
BASELINE_VIEWS = 3  # of those trained on, to hold the held-out scores against
_LEAST_GAIN = 3.0  # dB over one flat colour, which any scene that fits its photos at all passes
# Of `shape_agreement`. Sound captures give 0.7 to 0.95, poses of other photos 0.15.
SOUND_SHAPE, _NO_SHAPE = 0.5, 0.25
_FLAT_STRIDE = 8

SCALE = (
    "PSNR says how closely renders match the photos: 30 dB is hard to tell from them, 25 is good,"
    " 20 is soft or foggy in places, and under 15 is broken."
)
SSIM_SCALE = "SSIM says the same of fine detail, up to 1: over 0.85 is good."
NOT_HELD_OUT = (
    "The scene was fitted to these photos, so they flatter it: --eval gives a fair score."
)


class Grade(StrEnum):
    """The values are those of `verdict` in metrics.json."""

    good = "good"
    fair = "fair"
    poor = "poor"
    unfinished = "unfinished"
    failed = "failed"


@dataclass(frozen=True)
class Scores:
    """In dB."""

    fit: float  # on views that were trained on
    flat: float  # what those would score if each were drawn as its mean colour
    held_out: float | None
    steps: int
    passes: float  # over the training views
    shape: float | None = None  # `shape_agreement`, where it can be measured

    def has_shape_under(self, least: float) -> bool:
        """A good held-out score overrules it, and photos of nearly one colour cannot show it."""
        is_proven = max(self.held_out or 0, self.flat) >= GOOD_PSNR
        return self.shape is not None and self.shape < least and not is_proven

    @property
    def fairest(self) -> float:
        return self.fit if self.held_out is None else self.held_out

    @property
    def has_had_time(self) -> bool:
        """To take on the scene's rough shape and colours."""
        return self.passes >= 2 and self.steps >= FEW_STEPS

    @property
    def is_brief(self) -> bool:
        return self.passes < FEW_PASSES or self.steps < FEW_STEPS


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    summary: str
    meaning: str  # of the scores
    warnings: Sequence[Note]

    @property
    def headline(self) -> str:
        return f"{self.grade.capitalize()}. {self.summary}"


def conclude(verdict: Verdict, next_command: Sequence[object]) -> None:
    """A run's last words. One that failed exits with 1, though its results are written."""
    print(f"\nVerdict: {verdict.headline}\n{verdict.meaning}")
    for note in verdict.warnings:
        print(f"warning: {note.with_remedy()}")
    print(f"Next: {command_line(next_command)}")
    if verdict.grade is Grade.failed:
        raise Exit(1)


def verdict_on(scores: Scores, warnings: Sequence[Note], weak_poses: bool = False) -> Verdict:
    photos = "it was trained on" if scores.held_out is None else "that it never saw"
    score = f"{scores.fairest:.1f} dB on photos {photos}"
    has_learnt = scores.fit >= min(scores.flat + _LEAST_GAIN, FAIR_PSNR)
    if scores.has_had_time and not has_learnt:
        grade = Grade.failed
        summary = (
            f"The scene does not show what the photos do: it scores {scores.fit:.1f} dB on those it"
            f" was trained on, where one flat colour scores {scores.flat:.1f}."
        )
    elif scores.has_had_time and scores.has_shape_under(_NO_SHAPE):
        grade = Grade.failed
        summary = f"The scene has no real shape, though it scores {score}: the cameras are wrong."
    elif scores.has_had_time and scores.has_shape_under(SOUND_SHAPE):
        grade, summary = Grade.poor, f"The scene's shape is doubtful, though it scores {score}."
    elif weak_poses:
        grade, summary = Grade.poor, f"The poses are doubtful, though the scene scores {score}."
    elif scores.fairest >= GOOD_PSNR:
        grade, summary = Grade.good, f"The scene scores {score}."
    elif scores.is_brief:
        grade, summary = Grade.unfinished, f"The scene scores {score}, and needs more training."
    elif scores.fairest >= FAIR_PSNR:
        grade, summary = Grade.fair, f"The scene scores {score}: usable, with some soft places."
    else:
        grade, summary = Grade.poor, f"The scene scores only {score}, so its flaws will show."
    meaning = f"{SCALE} {NOT_HELD_OUT if scores.held_out is None else SSIM_SCALE}"
    return Verdict(grade, summary, meaning, warnings)


def flat_psnr(views: Sequence[View]) -> float:
    """The mean score of drawing each view as one colour."""

    def of(view: View) -> float:
        grid = slice(None, None, _FLAT_STRIDE), slice(None, None, _FLAT_STRIDE)
        pixels = view.pixels[grid][..., :3] / 255
        kept = pixels.reshape(-1, 3) if view.mask is None else pixels[view.mask[grid] > 0]
        return decibels(float(np.var(kept, axis=0).mean()) if len(kept) else 0)

    return fmean(map(of, views))

"""How a run of `train-scene` came out, for the terminal and the report alike."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ...splat import View
from ...splat.notes import Note
from ...splat.rendering.renderer import Renderer
from .advice import run_notes
from .gallery import Gallery
from .geometry import shape_agreement
from .run import Run
from .verdict import FEW_PASSES, Grade, Scores, Verdict, flat_psnr, verdict_on

_LONGER = 4  # times the steps, or what makes the run no longer brief by this margin
_LEAST_STEPS = 1000
_BUDGET = "preset", "steps", "time", "downscale"


@dataclass(frozen=True)
class Result:
    run: Run
    trained: Gallery
    shown: Gallery  # the held-out views if there are any, or else `trained`
    notes: list[Note]
    verdict: Verdict

    def next_command(self, output: Path) -> list[object]:
        trainer = self.run.trainer
        if self.verdict.grade is Grade.unfinished:
            steps = max(trainer.state.step, FEW_PASSES * len(trainer.capture.training_views))
            total = max(_LEAST_STEPS, round(_LONGER * steps, -2))
            return ["train-scene", "-o", output, "--resume", "--steps", total]
        if self.verdict.grade is Grade.failed and not self.run.poses:
            # Given the photos alone, it solves their poses.
            photos = os.path.commonpath([view.path.parent for view in trainer.capture.views])
            if not Path(self.run.options.capture or photos).resolve().is_relative_to(photos):
                return ["train-scene", Path(photos), "-o", output, "--overwrite", *self._budget()]
        return ["view-scene", output]

    def _budget(self) -> list[object]:
        given = self.run.options.given()
        return [word for name in _BUDGET if name in given for word in (f"--{name}", given[name])]


def result_of(
    run: Run, renderer: Renderer, tested: Gallery, trained: Gallery, sample: Sequence[View]
) -> Result:
    """`sample` are the views in `trained`."""
    steps = run.trainer.state.step
    scores = Scores(
        fit=fmean(trained.psnrs.values()),
        flat=flat_psnr(sample),
        held_out=fmean(tested.psnrs.values()) if tested.psnrs else None,
        steps=steps,
        passes=steps / len(run.trainer.capture.training_views),
        shape=shape_agreement(renderer, [v for v in run.trainer.views() if not v.held_out]),
    )
    shown = tested if tested.psnrs else trained
    notes = run_notes(run, scores, shown)
    warnings = [note for note in notes if note.remedy]
    verdict = verdict_on(scores, warnings, weak_poses=bool(run.poses and run.poses.is_weak))
    return Result(run, trained, shown, notes, verdict)

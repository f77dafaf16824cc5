"""The end of a run: the scene, its cameras, its scores and its report."""

from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from threading import Event
from typing import Any

from ...codec.run.folder import RunFolder
from ...distributed.model import ShardedModel
from ...splat.io.memory import peak_memory_mb
from ...splat.rendering.evaluation import score
from ...splat.train.camera_opt.alignment import aligned_score
from ..console.progress import Meter
from ..report.gallery import Gallery, compare, spread_sample
from ..report.page import report_page
from ..report.result import Result, result_of
from ..report.run import Run
from ..report.verdict import BASELINE_VIEWS

SAMPLED_VIEWS = 8  # of those trained on, when none is held out


def export(run: Run, folder: RunFolder, interrupted: Event) -> tuple[dict[str, Any], Result] | None:
    """Returns the metrics and the verdict, or None if interrupted."""
    trainer = run.trainer
    capture, position, scene = trainer.capture, trainer.state, trainer.scene_in_pieces()
    folder.write_scene(scene, trainer.views())
    metrics: dict[str, Any] = {
        "gaussians": len(scene),
        "steps": position.step,
        "train_seconds": position.seconds,
        "backend": trainer.model.name,
        "loss": position.loss,
    }
    if isinstance(trainer.model, ShardedModel):
        metrics["workers"] = trainer.model.figures()
    if solved := run.solved:
        figures = "shots", "registered", "reprojection_error", "seconds"
        metrics["poses"] = {name: getattr(solved, name) for name in figures}
    renderer, held_out = trainer.renderer(), capture.held_out_views
    tested, trained, scores = Gallery(), Gallery(), []
    corrected = bool(trainer.camera_optimizer.notes())
    # Compressing a picture takes as long as drawing the next, and needs only one core.
    with Meter("Scoring") as meter, ThreadPoolExecutor(1) as writer:
        written = writer.submit(lambda: None)
        for view in held_out:
            if interrupted.is_set():
                return None
            found = score(renderer, view)
            pair = found.side_by_side()
            written.result()
            written = writer.submit(folder.write_picture, view.name, pair)
            tested.add(view.name, found.psnr, pair)
            scores.append({"name": view.name, "psnr": found.psnr, "ssim": found.ssim})
            if corrected:  # then a held-out photo has an exposure or a pose error of its own
                scores[-1]["aligned_psnr"] = aligned_score(renderer, view).psnr
            meter.count(len(scores), len(held_out))
        written.result()
    if scores:
        measures = ["psnr", "ssim", *["aligned_psnr"] * corrected]
        metrics |= {measure: fmean(s[measure] for s in scores) for measure in measures}
        metrics["held_out"] = scores
    sample = spread_sample(capture.training_views, BASELINE_VIEWS if scores else SAMPLED_VIEWS)
    for view in sample:
        if interrupted.is_set():
            return None
        trained.add(view.name, *compare(renderer, view, trainer.camera_optimizer))
    result = result_of(run, renderer, tested, trained, sample)
    metrics |= {"verdict": result.verdict.grade, "peak_memory_mb": peak_memory_mb()}
    folder.write_report(report_page(run, metrics, result, folder.path))
    folder.write_metrics(metrics)
    return metrics, result

"""From matches to poses: all at once if that works, and otherwise one shot at a time."""

import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import numpy as np
import pycolmap

from ..job import COPIES, Failure
from . import Report
from .agreement import agreement_of
from .features import DATABASE
from .pairs import Graph

MIN_SHOTS = 3
MIN_POINTS = 15  # a pose that rests on fewer is a guess
FEW_FEATURES = 100
GOOD_SHARE = 0.9  # of the linked shots; if global mapping places fewer, the slower way is tried
CONTRADICTED_SHARE = 0.02  # of the placed shots; it is also tried if more do not fit their matches
# The first poses come from the longest tracks alone. Every track joins in afterwards.
TRACKS_PER_SHOT, TRACKS = 120, 8000
ADJUSTMENT_STEPS = 30  # in each bundle adjustment; later steps move nothing visibly


def map_shots(
    graph: Graph, threads: int, report: Report
) -> tuple[pycolmap.Reconstruction | None, str]:
    """The model with the most shots that their matches confirm, and its mapper's name."""
    linked = int(np.bincount(graph.groups()).max())
    if linked < MIN_SHOTS:
        return None, ""
    model, mapper = _largest(_map_globally(linked, threads, report)), "global"
    found, placed = agreement_of(model), _size(model)
    if placed < GOOD_SHARE * linked or len(found.contradicted) > CONTRADICTED_SHARE * placed:
        other = _largest(_map_incrementally(linked, threads, report))
        if other is not None and (model is None or agreement_of(other).merit > found.merit):
            model, mapper = other, "incremental"
    return model, mapper


def failures(graph: Graph, model: pycolmap.Reconstruction | None) -> dict[int, Failure]:
    placed = [number - 1 for number in model.reg_image_ids()] if model else []
    groups, degrees = graph.groups(), graph.degrees()
    main = groups[placed[0]] if placed else np.bincount(groups).argmax()

    def reason(shot: int) -> Failure:
        if graph.features[shot] < FEW_FEATURES:
            return Failure.featureless
        if not degrees[shot]:
            return Failure.unmatched
        return Failure.unplaced if groups[shot] == main else Failure.apart

    return {shot: reason(shot) for shot in sorted(set(range(len(graph))) - set(placed))}


def _map_globally(shots: int, threads: int, report: Report) -> list[pycolmap.Reconstruction]:
    """GLOMAP (Pan et al., 2024)."""
    options = pycolmap.GlobalPipelineOptions(
        num_threads=threads, random_seed=0, image_path=Path(COPIES), multiple_models=False
    )
    options.mapper.track_required_tracks_per_view = max(TRACKS_PER_SHOT, TRACKS // shots)
    options.mapper.bundle_adjustment.ceres.solver_options.max_num_iterations = ADJUSTMENT_STEPS
    rounds, done = options.mapper.ba_num_iterations + 3, count(1)
    report("Placing cameras", 0, rounds)
    calibrated = shutil.copy(DATABASE, "calibrated.db")  # the other mapper needs the original
    # Verifying each pair again would double the time, and drop the matches that distortion bends.
    calibration = pycolmap.ViewGraphCalibrationOptions(
        random_seed=0, reestimate_relative_pose=False
    )
    pycolmap.calibrate_view_graph(calibrated, calibration)
    models = pycolmap.ReconstructionManager()
    with pycolmap.Database.open(calibrated) as database:
        pipeline = pycolmap.GlobalPipeline(options, database, models)
        pipeline.add_callback(
            pycolmap.GlobalPipelineCallback.MODEL_UPDATE_CALLBACK,
            lambda: report("Placing cameras", min(next(done), rounds - 1), rounds),
        )
        pipeline.run()
    report("Placing cameras", rounds, rounds)
    return [models.get(index) for index in range(models.size())]


def _map_incrementally(shots: int, threads: int, report: Report) -> list[pycolmap.Reconstruction]:
    title, done = "Placing cameras one by one", count(3)
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=threads, random_seed=0, min_model_size=MIN_SHOTS
    )
    options.ba_global_max_num_iterations = ADJUSTMENT_STEPS
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4  # as COLMAP's for video
    options.ba_global_max_refinements = 2
    report(title, 0, shots)
    models = pycolmap.incremental_mapping(
        DATABASE,
        COPIES,
        "incremental",
        options,
        next_image_callback=lambda: report(title, min(next(done), shots - 1), shots),
    )
    report(title, shots, shots)
    return list(models.values())


def _largest(models: Iterable[pycolmap.Reconstruction]) -> pycolmap.Reconstruction | None:
    best = max(map(_without_guesses, models), key=_size, default=None)
    return best if _size(best) >= MIN_SHOTS else None


def _without_guesses(model: pycolmap.Reconstruction) -> pycolmap.Reconstruction:
    observations = pycolmap.ObservationManager(model)
    for number in model.reg_image_ids():
        image = model.image(number)
        absurd = model.camera(image.camera_id).has_bogus_params(0.1, 10.0, 5.0)
        if absurd or image.num_points3D < MIN_POINTS:
            observations.deregister_frame(image.frame_id)
    return model


def _size(model: pycolmap.Reconstruction | None) -> int:
    return model.num_reg_images() if model else 0

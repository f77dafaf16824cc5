"""Solving poses from matches: by global mapping if that works, and otherwise incrementally."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pycolmap

from ..protocol import COPIES, Failure
from .features import DATABASE
from .pairs import ViewGraph

_Report = Callable[[str, int, int], None]  # pycolmap wants callbacks that return None

MIN_IMAGES = 3
MIN_POINTS = 15  # a pose that rests on fewer is a guess
FEW_FEATURES = 100
GOOD_SHARE = 0.9  # of the linked images; if global mapping places fewer, the slower way is tried
CONTRADICTED_SHARE = 0.02  # of the placed images; it is also tried if more do not fit their matches
# The first poses come from the longest tracks alone. Every track joins in afterwards.
TRACKS_PER_IMAGE, TRACKS = 120, 8000
ADJUSTMENT_STEPS = 30  # in each bundle adjustment; later steps move nothing visibly


MOST_ERROR = 0.004  # of the longer side: the median distance of a pair's matches from their lines
# The share of an image's matches that may be in pairs which the poses do not fit. Repeated patterns
# give a few such pairs.
MOST_CONTRADICTED = 1 / 3
MATCHES = 50  # that are sampled from each pair


@dataclass(frozen=True)
class Agreement:
    contradicted: list[int]  # the images whose poses their matches speak against
    confirmed: int  # how many others there are
    explained: int  # the matches in pairs that the poses fit

    @property
    def merit(self) -> tuple[int, int]:
        return self.confirmed, self.explained


def map_images(
    graph: ViewGraph, threads: int, on_progress: _Report
) -> tuple[pycolmap.Reconstruction | None, str]:
    """Returns the model with the most poses that the matches confirm, and its mapper's name."""
    linked = int(np.bincount(graph.groups()).max())
    if linked < MIN_IMAGES:
        return None, ""
    model, mapper = _largest(_map_globally(linked, threads, on_progress)), "global"
    found, placed = agreement_of(model), _size(model)
    if placed < GOOD_SHARE * linked or len(found.contradicted) > CONTRADICTED_SHARE * placed:
        other = _largest(_map_incrementally(linked, threads, on_progress))
        if other is not None and (model is None or agreement_of(other).merit > found.merit):
            model, mapper = other, "incremental"
    return model, mapper


def failures(graph: ViewGraph, model: pycolmap.Reconstruction | None) -> dict[int, Failure]:
    placed = [number - 1 for number in model.reg_image_ids()] if model else []
    groups, degrees = graph.groups(), graph.degrees()
    main = groups[placed[0]] if placed else np.bincount(groups).argmax()

    def reason(image: int) -> Failure:
        if graph.features[image] < FEW_FEATURES:
            return Failure.featureless
        if not degrees[image]:
            return Failure.unmatched
        return Failure.unplaced if groups[image] == main else Failure.apart

    return {image: reason(image) for image in sorted(set(range(len(graph))) - set(placed))}


def _map_globally(images: int, threads: int, on_progress: _Report) -> list[pycolmap.Reconstruction]:
    """GLOMAP (Pan et al., 2024)."""
    options = pycolmap.GlobalPipelineOptions(
        num_threads=threads, random_seed=0, image_path=Path(COPIES), multiple_models=False
    )
    options.mapper.track_required_tracks_per_view = max(TRACKS_PER_IMAGE, TRACKS // images)
    options.mapper.bundle_adjustment.ceres.solver_options.max_num_iterations = ADJUSTMENT_STEPS
    rounds, done = options.mapper.ba_num_iterations + 3, count(1)
    on_progress("Placing cameras", 0, rounds)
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
            lambda: on_progress("Placing cameras", min(next(done), rounds - 1), rounds),
        )
        pipeline.run()
    on_progress("Placing cameras", rounds, rounds)
    return [models.get(index) for index in range(models.size())]


def _map_incrementally(
    images: int, threads: int, on_progress: _Report
) -> list[pycolmap.Reconstruction]:
    title, done = "Placing cameras one by one", count(3)
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=threads, random_seed=0, min_model_size=MIN_IMAGES
    )
    options.ba_global_max_num_iterations = ADJUSTMENT_STEPS
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4  # as COLMAP's for video
    options.ba_global_max_refinements = 2
    on_progress(title, 0, images)
    models = pycolmap.incremental_mapping(
        DATABASE,
        COPIES,
        "incremental",
        options,
        next_image_callback=lambda: on_progress(title, min(next(done), images - 1), images),
    )
    on_progress(title, images, images)
    return list(models.values())


def _largest(models: Iterable[pycolmap.Reconstruction]) -> pycolmap.Reconstruction | None:
    best = max(map(_without_guesses, models), key=_size, default=None)
    return best if _size(best) >= MIN_IMAGES else None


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


def agreement_of(model: pycolmap.Reconstruction | None) -> Agreement:
    """Checks a model against all the verified matches. A mapper drops the matches that its poses
    do not fit, so a misplaced image has as small a reprojection error as any other."""
    if model is None:
        return Agreement([], 0, 0)
    with pycolmap.Database.open(DATABASE) as database:
        pairs, geometries = database.read_two_view_geometries()
    tallies = {number: np.zeros(2, np.int64) for number in model.reg_image_ids()}  # unfit, fit
    for pair, geometry in zip(pairs, geometries, strict=True):
        numbers, matches = pycolmap.pair_id_to_image_pair(pair), geometry.inlier_matches
        if len(matches) and all(number in tallies for number in numbers):
            sample = matches[:: len(matches) // MATCHES + 1]
            fits = _epipolar_error(model, *numbers, sample) < MOST_ERROR
            for number in numbers:
                tallies[number][int(fits)] += len(matches)
    against = [n - 1 for n, tally in tallies.items() if tally[0] > MOST_CONTRADICTED * tally.sum()]
    explained = sum(int(tally[1]) for tally in tallies.values()) // 2
    return Agreement(sorted(against), len(tallies) - len(against), explained)


def _epipolar_error(
    model: pycolmap.Reconstruction, one: int, other: int, matches: np.ndarray
) -> float:
    """Returns the matches' median Sampson distance, as a share of the picture's longer side."""
    a, b = model.image(one), model.image(other)
    first, second = _rays(model, a, matches[:, 0]), _rays(model, b, matches[:, 1])
    pose = b.cam_from_world() * a.cam_from_world().inverse()
    essential = np.cross(np.eye(3), pose.translation) @ pose.rotation.matrix()
    in_second, in_first = first @ essential.T, second @ essential
    slopes = np.linalg.norm(np.hstack([in_second[:, :2], in_first[:, :2]]), axis=1)
    distances = np.abs((in_second * second).sum(1)) / np.maximum(slopes, np.finfo(float).tiny)
    camera = model.camera(a.camera_id)
    return float(np.nanmedian(distances)) * camera.focal_length / max(camera.width, camera.height)


def _rays(
    model: pycolmap.Reconstruction, image: pycolmap.Image, keypoints: np.ndarray
) -> np.ndarray:
    pixels = np.array([image.point2D(index).xy for index in keypoints.tolist()])
    places = np.asarray(model.camera(image.camera_id).cam_from_img(pixels))
    return np.column_stack([places, np.ones(len(pixels))])

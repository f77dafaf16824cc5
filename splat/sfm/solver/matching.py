"""Matching pairs of images, and keeping the matches that one relative pose explains."""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pycolmap

from ...notes import OnProgress
from .descriptors import Index, learn_words, match, similarity
from .pairs import Pair, ViewGraph, first_pairs, further_pairs

MIN_INLIERS = 20  # chance and repeated patterns give fewer
MIN_TRIALS = 25  # of RANSAC, which goes on for as long as its confidence needs
BATCH = 16  # pairs for each thread between reports
CACHED_IMAGES = 96  # at 3 MB each


class _Features(NamedTuple):
    camera: pycolmap.Camera
    points: np.ndarray  # [N, 2] float64
    descriptors: Index


def match_images(database: pycolmap.Database, threads: int, on_progress: OnProgress) -> ViewGraph:
    def descriptors(index: int) -> np.ndarray:
        return np.array(database.read_descriptors(index + 1).data).reshape(-1, 128)

    @lru_cache(CACHED_IMAGES)
    def features(index: int) -> _Features:
        camera = database.read_camera(database.read_image(index + 1).camera_id)
        points = database.read_keypoints(index + 1)[:, :2].astype(np.float64).reshape(-1, 2)
        return _Features(camera, points, Index.of(descriptors(index), words))

    def try_pairs(title: str, pairs: list[Pair]) -> None:
        size = BATCH * threads
        for start in range(0, len(pairs), size):
            on_progress(title, start, len(pairs))
            batch = pairs[start : start + size]
            found = pool.map(
                _relate, *([features(pair[side]) for pair in batch] for side in (0, 1))
            )
            with pycolmap.DatabaseTransaction(database):
                for (first, second), (matches, geometry) in zip(batch, found, strict=True):
                    graph.inliers[first, second] = len(geometry.inlier_matches) if geometry else 0
                    if geometry:
                        database.write_matches(first + 1, second + 1, matches)
                        database.write_two_view_geometry(first + 1, second + 1, geometry)
        if pairs:
            on_progress(title, len(pairs), len(pairs))

    count = database.num_images()
    graph = ViewGraph([database.num_keypoints_for_image(index + 1) for index in range(count)])
    words = learn_words(map(descriptors, range(count)), count)
    alike = similarity(map(descriptors, range(count)), words)
    with ThreadPoolExecutor(threads) as pool:
        try_pairs("Matching", first_pairs(alike))
        try_pairs("Matching strays", further_pairs(alike, graph))
    return graph


def _relate(a: _Features, b: _Features) -> tuple[np.ndarray, pycolmap.TwoViewGeometry | None]:
    matches = match(a.descriptors, b.descriptors)
    if len(matches) < MIN_INLIERS:
        return matches, None
    options = pycolmap.TwoViewGeometryOptions(min_num_inliers=MIN_INLIERS)
    options.ransac.random_seed = 0
    options.ransac.min_num_trials = MIN_TRIALS
    geometry = pycolmap.estimate_two_view_geometry(
        a.camera, a.points, b.camera, b.points, matches, options
    )
    stamped = geometry.config == pycolmap.TwoViewGeometryConfiguration.WATERMARK
    return matches, None if stamped or len(geometry.inlier_matches) < MIN_INLIERS else geometry

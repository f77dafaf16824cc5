"""Holding a model against all the verified matches. A mapper drops those that its poses do not
fit, so a misplaced shot has as small a reprojection error as any other."""

from dataclasses import dataclass

import numpy as np
import pycolmap

from .features import DATABASE

MOST_ERROR = 0.004  # of the longer side: the median distance of a pair's matches from their lines
# Of a shot's matches, in pairs that the poses do not fit. Repeated patterns give a few such pairs.
MOST_CONTRADICTED = 1 / 3
MATCHES = 50  # that are sampled from each pair


@dataclass(frozen=True)
class Agreement:
    contradicted: list[int]  # the shots whose poses their matches speak against
    confirmed: int  # how many others there are
    explained: int  # the matches in pairs that the poses fit

    @property
    def merit(self) -> tuple[int, int]:
        return self.confirmed, self.explained


def agreement_of(model: pycolmap.Reconstruction | None) -> Agreement:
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
    """The median of Sampson's distances, in longer sides."""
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

"""Reading a solved model with its tracks, which the capture loader skips."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array, csr_array

from ..datasets.formats.colmap import (
    KEYPOINT,
    ColmapImage,
    read_binary_cameras,
    read_binary_images,
    read_binary_points,
)
from ..datasets.lenses.models import Lens
from ..datasets.reconstruction import MAX_COORDINATE
from ..errors import InputError


@dataclass(frozen=True, eq=False)
class SparseModel:
    """N images, P points, and the O observations of a point in an image, ordered by point."""

    names: list[str]
    lenses: list[Lens]  # each image's
    poses: np.ndarray  # [N, 3, 4], world to camera
    points: np.ndarray  # [P, 3]
    image_of: np.ndarray  # [O]
    point_of: np.ndarray  # [O]
    pixels: np.ndarray  # [O, 2]

    @property
    def centres(self) -> np.ndarray:
        return -np.einsum("nji,nj->ni", self.poses[:, :, :3], self.poses[:, :, 3])

    def observations(self) -> csr_array:
        """Returns an [N, P] matrix that holds one more than each observation's index."""
        numbers = 1 + np.arange(len(self.image_of))
        shape = len(self.names), len(self.points)
        return csr_array((numbers, (self.image_of, self.point_of)), shape)

    def overlaps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the pairs of images that share points, both ways round, and their counts."""
        seen = self.observations().astype(bool).astype(np.int32)
        shared = coo_array(seen @ seen.T)
        others = shared.row != shared.col
        return shared.row[others], shared.col[others], shared.data[others]


def subsample(rows: np.ndarray, most: int) -> np.ndarray:
    """Returns at most `most` rows, evenly spaced."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(np.intp)]


def read_model(folder: Path) -> SparseModel:
    path, cameras = folder / "images.bin", read_binary_cameras(folder / "cameras.bin")
    table = read_binary_points(folder / "points3D.bin")
    points, numbers = table["xyz"].copy(), {id_: i for i, id_ in enumerate(table["id"].tolist())}
    names, lenses, poses, seen = [], [], [], [np.empty(0, KEYPOINT)]
    for image in read_binary_images(path, keypoints=True):
        if not isinstance(image, ColmapImage) or not isinstance(
            lens := cameras.get(image.camera_id), Lens
        ):
            raise _damaged(folder)
        names.append(image.name)
        lenses.append(lens)
        poses.append(image.world_to_camera(path)[:3])
        keypoints = np.frombuffer(image.keypoints, KEYPOINT)
        seen.append(keypoints[keypoints["point"] >= 0])
    every = np.concatenate(seen)
    image_of = np.repeat(np.arange(len(names)), [len(some) for some in seen[1:]])
    point_of = np.array([numbers.get(number, -1) for number in every["point"].tolist()], np.intp)
    # Two keypoints of one image can share a point. One of them is enough.
    order = np.unique(point_of * len(names) + image_of, return_index=True)[1]
    order = order[point_of[order] >= 0]
    model = SparseModel(
        names, lenses, np.array(poses), points, image_of[order], point_of[order], every["xy"][order]
    )
    if not (
        len(order) and np.isfinite(model.pixels).all() and (np.abs(points) < MAX_COORDINATE).all()
    ):
        raise _damaged(folder)
    return model


def _damaged(folder: Path) -> InputError:
    remedy = "Delete the solved capture, and the poses are solved anew."
    return InputError(folder, "the solved model is damaged.", remedy)

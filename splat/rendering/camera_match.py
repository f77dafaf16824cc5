"""Evidence of whether a set of cameras is the one that a scene was made from.

A test that may lack the means to tell returns None.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.spatial import KDTree

from ..camera import Camera
from ..datasets.images.views import resize_area
from .framing import in_view, pixels_in_view, span_of
from .renderer import Renderer
from .subject import FEWEST_POINTS, STRAY_REACH

PROJECTED_POINTS = 4000  # of the sample, for each of what may be thousands of cameras
# The first view of a scene saved mid-run has the pose that refinement had reached by then.
HOME_SLACK = 0.03  # radians, and of the distance to the scene, and of the focal length

# Training leaves hardly a Gaussian outside all the pictures: under 1%, on six real captures.
SEEN_SHARE, SEEN_MARGIN = 0.9, 0.15  # the margin is the rasterizer's, of the picture's side
SMALLEST_SPAN = 0.25  # of a picture's shorter side: nobody photographs a subject smaller

COMPARED_SIDE = 48  # pixels: coarse enough for a short run's blur, and for a pose that is a bit off
OPAQUE = 0.8
FEWEST_EDGES = 300  # pairs of neighbouring pixels, for a correlation to mean anything
# Correlations between the edges of a render and of a photo. Unrelated pictures score under 0.1.
MATCHING, UNRELATED = 0.25, 0.1

# The distance to another scene's nearest Gaussian, over that to the eighth nearest in either scene,
# is about 0 for a copy, 0.35 on the same surfaces, and 0.5 or more by chance.
NEIGHBOURS, ON_SURFACES, OFF_SURFACES = 8, 0.3, 0.5


class Visibility:
    """Which of a scene's Gaussians each camera has before it."""

    def __init__(self, points: np.ndarray, cameras: Sequence[Camera]) -> None:
        points = points[:: math.ceil(len(points) / PROJECTED_POINTS) or 1]
        self.points, self.cameras = points, cameras
        self._seen = np.zeros(len(points), bool)
        self.spans = np.zeros(len(cameras))  # of the points in each picture, over its shorter side
        self.counts = np.zeros(len(cameras), int)
        for index, camera in enumerate(cameras):
            self._seen |= (near := in_view(camera, points, SEEN_MARGIN))
            pixels = pixels_in_view(camera, points[near])
            self.spans[index], self.counts[index] = span_of(camera, pixels), len(pixels)
        middle = np.median(points, axis=0) if len(points) else np.zeros(3)
        self.distance = float(np.median([np.linalg.norm(c.position - middle) for c in cameras]))

    @property
    def seen_share(self) -> float:
        """The share of the Gaussians that some camera sees. A far backdrop does not count, since it
        may have been added afterwards."""
        distances = np.linalg.norm(self.points - np.median(self.points, axis=0), axis=1)
        return float(self._seen[distances <= STRAY_REACH * np.median(distances)].mean())

    @property
    def is_small(self) -> bool:
        """Whether the scene is a speck in most of the pictures, or outside them."""
        return len(self.points) >= FEWEST_POINTS and bool(np.median(self.spans) < SMALLEST_SPAN)

    def includes(self, home: Camera) -> bool:
        """Tells whether `home` is one of the cameras, at any size, and turned upright or not."""
        return any(
            np.linalg.norm(camera.position - home.position) <= HOME_SLACK * self.distance
            and np.linalg.norm(camera.rotation[2] - home.rotation[2]) <= HOME_SLACK
            and math.isclose(camera.fx / camera.width, home.fx / home.width, rel_tol=HOME_SLACK)
            for camera in self.cameras
        )

    def window(self, index: int) -> tuple[slice, slice]:
        """Returns the rows and columns of a camera's picture that the scene lies in. It must see
        some."""
        inside = pixels_in_view(self.cameras[index], self.points)
        (left, top), (right, bottom) = inside.min(0).astype(int), inside.max(0).astype(int) + 1
        return slice(top, bottom), slice(left, right)


def looks_like_photos(
    renderer: Renderer, visibility: Visibility, photos: Iterable[tuple[int, np.ndarray]]
) -> bool | None:
    """Compares the scene with `photos`, which are pairs of a camera's index and its pixels [H, W, 3
    or 4].

    Only opaque pixels count, so a crop is held against its own part of each photo. What was cut
    away may hide that part in some photos, so the better half decide.
    """
    found = [
        _edge_correlation(renderer, visibility.cameras[index], visibility.window(index), pixels)
        for index, pixels in photos
    ]
    if not (known := [value for value in found if value is not None]):
        return None
    likeness = np.quantile(known, 0.75)
    return True if likeness >= MATCHING else False if likeness < UNRELATED else None


def lies_on(points: np.ndarray, others: np.ndarray) -> bool | None:
    """Tells whether Gaussians at `points` [n, 3] are a copy of those at `others`, or of a part."""
    others = others[np.isfinite(others).all(1)]
    if len(others) < FEWEST_POINTS:
        return None
    tree = KDTree(others, balanced_tree=False, compact_nodes=False)
    theirs, own = (np.asarray(one.query(points, NEIGHBOURS)[0]) for one in (tree, KDTree(points)))
    further = np.minimum(theirs[:, -1], own[:, -1])
    ratio = np.median(theirs[:, 0] / further.clip(np.finfo(float).tiny))
    return True if ratio <= ON_SURFACES else False if ratio >= OFF_SURFACES else None


def _edge_correlation(
    renderer: Renderer, camera: Camera, window: tuple[slice, slice], photo: np.ndarray
) -> float | None:
    """Correlates the gradients of the render and the photo. Colours would not do, since any two
    pictures may share a bright sky."""
    rows, columns = window
    part = np.ascontiguousarray(photo[rows, columns, :3])
    centre = camera.cx - columns.start, camera.cy - rows.start
    height, width = part.shape[:2]
    view = Camera(camera.world_to_camera, camera.fx, camera.fy, *centre, width, height)
    view = view.within(COMPARED_SIDE**2)
    layers = renderer.draw(view, background=(0.0, 0.0, 0.0))
    alpha = layers.alpha.cpu().numpy()
    drawn = layers.color.cpu().numpy() / alpha.clip(OPAQUE)[..., None]
    taken = resize_area(part, view.width, view.height) / 255
    ours, theirs = (_edges(picture, alpha >= OPAQUE) for picture in (drawn.clip(0, 1), taken))
    scale = math.sqrt(np.square(ours).sum() * np.square(theirs).sum())
    return float((ours * theirs).sum() / scale) if len(ours) >= FEWEST_EDGES and scale else None


def _edges(picture: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Returns the differences [n, 3] between neighbouring pixels, as square roots, so that a few
    strong ones do not decide."""
    down = np.diff(picture, axis=0)[known[1:] & known[:-1]]
    across = np.diff(picture, axis=1)[known[:, 1:] & known[:, :-1]]
    edges = np.concatenate([down, across])
    return np.sign(edges) * np.sqrt(np.abs(edges))

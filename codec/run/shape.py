"""Testing a scene's geometry, since a scene can be fitted to any photos at any poses."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from ...splat import View
from ...splat.datasets.consistency.colors import MIN_SEEN, photo_agreement
from ...splat.datasets.consistency.thumbnails import Thumbnail, as_thumbnail, project
from ...splat.datasets.images.views import resize_area
from ...splat.datasets.reconstruction import Points
from ...splat.rendering.renderer import Renderer
from .gallery import sample_views

_VIEWS, _NEIGHBOURS = 5, 3
_PIXELS = 96 * 72
_OPAQUE = 0.5
_SHARED = 0.3  # of a view's surface, that a neighbour must see in order to judge it
_LEAST_PARALLAX = 0.05  # radians; nearer views agree at any depth
_MOST_PARALLAX = 0.7  # and further ones see other sides of things


def shape_agreement(renderer: Renderer, views: Sequence[View]) -> float | None:
    """Warps photos onto their neighbours by the scene's depth, and returns the correlation of the
    colours.

    Returns None if no views are near enough to tell.
    """
    positions = np.array([view.camera.position for view in views])
    axes = np.array([view.camera.rotation[2] for view in views])
    found = []
    for view in sample_views(views, _VIEWS):
        points = _surface(renderer, view)
        if len(points) < MIN_SEEN / _SHARED:
            continue
        eye = view.camera.position
        distance = np.median(np.linalg.norm(points.positions - eye, axis=1))
        parallax = np.linalg.norm(positions - eye, axis=1) / distance
        apart = np.maximum(parallax, np.linalg.norm(axes - view.camera.rotation[2], axis=1))
        usable = np.flatnonzero((parallax > _LEAST_PARALLAX) & (apart < _MOST_PARALLAX))
        scores = []
        for index in usable[np.argsort(apart[usable])[:_NEIGHBOURS]]:
            other, pose = _small(views[index]), views[index].camera.world_to_camera
            if len(project(other.lens, pose, points.positions)[0]) >= _SHARED * len(points):
                scores.append(photo_agreement(points, other, pose))
        found += [max(scores)] if scores else []
    return median(found) if 2 * len(found) > _VIEWS else None


def _surface(renderer: Renderer, view: View) -> Points:
    """Unprojects the photo's pixels to the scene's depths."""
    camera, photo = view.camera.within(_PIXELS), _small(view)
    layers = renderer.draw(camera, depth=True)
    counted = layers.alpha.cpu().numpy() > _OPAQUE
    if view.mask is not None:
        counted &= resize_area(view.mask, camera.width, camera.height) == 255
    rays = camera.rays(np.argwhere(counted)[:, ::-1] + 0.5)
    depths = layers.depth.cpu().numpy()[counted]
    return Points(camera.position + rays * depths[:, None], photo.pixels[counted]).finite()


def _small(view: View) -> Thumbnail:
    camera = view.camera.within(_PIXELS)
    pixels = resize_area(view.pixels, camera.width, camera.height)
    return as_thumbnail(replace(view, camera=camera, pixels=pixels, mask=None))

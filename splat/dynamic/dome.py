"""Keeps the wall of a capture dome behind its cameras.

Where cameras are set into a wall, the wall and the other lenses are part of the scene, a few
centimetres either side of each optical centre. Training moves them out of the way of the training
cameras only, so from anywhere else on the dome the picture is black. The whole wall is therefore
held just outside the sphere that the training cameras lie on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..backends.parameters import LOG_SCALE, MEAN, Parameters
from ..camera import Camera
from ..gaussians import Vector

FEWEST_CAMERAS = 8  # any four lie on a sphere
# These lengths are in radii of the sphere.
ROUNDNESS = 0.02  # how far off the sphere a dome's camera may be
FLATNESS = 0.1  # cameras that spread less than this along some axis are a ring or a panel
WALL_DEPTH = 0.08  # what is further inside is not the wall
BELOW_LOWEST = 0.1  # how far under the lowest camera the wall is still held

STEEPEST_TILT = 0.7  # the sine of a camera's angle to the centre
REACH = 3.0  # standard deviations within which a Gaussian beside a lens covers it


@dataclass(frozen=True)
class DomeConstraint:
    centre: np.ndarray
    radius: float  # of the outermost camera
    tilt: float  # the sine of the angle by which the cameras typically miss the centre
    up: np.ndarray
    lowest: float  # the height of the lowest camera above the centre

    @staticmethod
    def of(cameras: Sequence[Camera], up: Vector) -> "DomeConstraint | None":
        """Returns the constraint for a rig, or None unless its cameras lie on a sphere and look
        into it."""
        if len(cameras) < FEWEST_CAMERAS:
            return None
        positions = np.array([camera.position for camera in cameras])
        middle = positions.mean(0)
        spread = positions - middle
        sphere = np.linalg.lstsq(np.c_[2 * spread, np.ones(len(spread))], (spread**2).sum(1))[0]
        offsets = spread - sphere[:3]
        radii = np.linalg.norm(offsets, axis=1)
        radius = float(radii.max())
        thinnest = np.linalg.svd(spread, compute_uv=False)[-1] / np.sqrt(len(spread))
        if np.ptp(radii) >= 2 * ROUNDNESS * radius or thinnest < FLATNESS * radius:
            return None
        facing = -(np.array([c.rotation[2] for c in cameras]) * offsets).sum(1) / radii
        tilts = np.sqrt(1 - facing.clip(0, 1) ** 2)
        if tilts.max() > STEEPEST_TILT:
            return None
        lowest, tilt = float((offsets @ up).min()), float(np.quantile(tilts, 0.75))
        return DomeConstraint(middle + sphere[:3], radius, tilt, np.array(up), lowest)

    def apply(self, parameters: Parameters) -> None:
        """Moves the wall's Gaussians outwards, until no camera on the sphere would draw them."""
        means = parameters.values[MEAN]
        offsets = means - means.new_tensor(self.centre)
        radii = offsets.norm(dim=1)
        reach = (REACH * parameters.values[LOG_SCALE].amax(1).exp()).clamp_max(self.radius)
        # Over that reach a camera's plane tilts out of the sphere, and the sphere curves away.
        least = self.radius + reach * self.tilt + reach.square() / (2 * self.radius)
        wall = (radii > self.radius * (1 - WALL_DEPTH)) & (radii < least)
        wall &= offsets @ means.new_tensor(self.up) > self.lowest - BELOW_LOWEST * self.radius
        moved = means + offsets * (least / radii - 1)[:, None]
        parameters.values[MEAN] = torch.where(wall[:, None], moved, means)

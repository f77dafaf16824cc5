"""Test-time alignment: scores a held-out photo that has an exposure or a pose error of its own.

Three gains and a pose are fitted to the photo, and the scene stays as it is.
"""

from dataclasses import replace

import numpy as np
import torch

from ...backends.losses.photometric import photo_over
from ...backends.step import CLIPPED
from ...camera import Camera
from ...datasets.capture import View
from ...rendering.evaluation import Score, score
from ...rendering.renderer import Renderer
from . import poses

ROUNDS = 4  # of Gauss-Newton: enough for an error of a few pixels
SAMPLES = 30_000
DAMPING = 1e-3


def aligned_score(renderer: Renderer, view: View) -> Score:
    """Returns the view's `score` at the exposure and the nearby pose that fit the photo best."""
    stride = max(1, round((view.camera.width * view.camera.height / SAMPLES) ** 0.5))
    grid = slice(1, -1, stride), slice(1, -1, stride)
    photo = photo_over(view.pixels[grid], renderer.scene.background).numpy()
    kept = photo < CLIPPED
    if view.mask is not None:
        kept &= view.mask[grid][..., None] > 0
    camera, gain, given = view.camera, np.ones(3), score(renderer, view)
    if not kept.any():
        return given
    for round_ in range(ROUNDS + 1):
        layers = renderer.draw(camera, depth=True)
        color, depth = layers.color.cpu().numpy(), layers.depth.cpu().numpy()[grid]
        drawn = color[grid] * kept
        gain = (drawn * photo).sum((0, 1)) / np.square(drawn).sum((0, 1)).clip(1e-12)
        if round_ == ROUNDS:
            break
        slopes = np.stack([np.gradient(color, axis=axis)[grid] for axis in (1, 0)], -1)
        pixels = np.indices(color.shape[:2])[::-1].transpose(1, 2, 0)[grid] + 0.5
        jacobian = ((slopes * gain[:, None]) @ _flow(camera, pixels, depth))[kept]
        system = jacobian.T @ jacobian
        system += DAMPING * np.diag(poses.block_means(system[None])[0] + 1e-30)
        move = np.linalg.solve(system, jacobian.T @ (photo - drawn * gain)[kept])
        pose = poses.moved(camera.world_to_camera[None], move[None])[0]
        camera = replace(camera, world_to_camera=pose)
    fitted = score(renderer, replace(view, camera=camera), torch.from_numpy(gain))
    return max(fitted, given, key=lambda found: found.psnr)


def _flow(camera: Camera, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Returns the optical flow of each of the six pose parameters, [..., 2, 6], in pixels."""
    lens, rotation = np.array([camera.fx, camera.fy]), camera.rotation
    slopes = (pixels - (camera.cx, camera.cy)) / lens
    across = (rotation[:2] - slopes[..., None] * rotation[2]) * lens[:, None]
    nearness = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)[..., None, None]
    return np.concatenate(
        [np.cross(camera.rays(pixels)[..., None, :], across), across * nearness], -1
    )

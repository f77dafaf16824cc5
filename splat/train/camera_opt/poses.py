"""Small corrections to many cameras at once. A move is six numbers in the world's axes: a turn
about the camera's own centre, as a rotation vector, and a shift."""

import numpy as np
from scipy.spatial.transform import Rotation

from ...backends import camera_stats
from .. import hyperparameters


def positions(poses: np.ndarray) -> np.ndarray:
    """Of world-to-camera matrices [N, 3 or 4, 4]."""
    return -np.einsum("nij,ni->nj", poses[:, :3, :3], poses[:, :3, 3])


def moved(poses: np.ndarray, moves: np.ndarray) -> np.ndarray:
    turns, new = Rotation.from_rotvec(-moves[:, :3]).as_matrix(), poses.copy()
    new[:, :3, :3] = poses[:, :3, :3] @ turns
    new[:, :3, 3] = -np.einsum("nij,nj->ni", new[:, :3, :3], positions(poses) + moves[:, 3:])
    return new


def motion_and_curvature(sums: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From steps' evidence: M [N, 6, 6], such that a move x shifts the picture by x^T M x square
    pixels along each axis, and the loss's second derivative by such a shift [N].

    That is Gauss-Newton's, for the squared error that has the same size and slope as the loss.
    """
    motion, (rows, columns) = np.zeros((len(sums), 6, 6)), camera_stats.UPPER
    upper = sums[:, camera_stats.MOTION] / sums[:, camera_stats.MOTION_WEIGHT, None]
    motion[:, rows, columns] = motion[:, columns, rows] = upper
    return motion, losses * sums[:, camera_stats.SQUARED_SLOPE] / sums[
        :, camera_stats.SQUARED_ERROR
    ]


def block_means(hessians: np.ndarray) -> np.ndarray:
    """[N, 6]: the diagonal, averaged over the turn and over the shift, so no axis is special."""
    return np.einsum("nii->ni", hessians).reshape(-1, 2, 3).mean(2).repeat(3, 1)


def newton_steps(hessians: np.ndarray, gradients: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Damped, since a turn and a sideways shift look much alike, and drawn towards no move."""
    scales = block_means(hessians) ** -0.5  # so that the world's unit does not matter
    prior = np.repeat([hyperparameters.TURN_PRIOR, hyperparameters.SHIFT_PRIOR], 3)
    damping = np.repeat([hyperparameters.TURN_DAMPING, hyperparameters.SHIFT_DAMPING], 3)
    system = hessians * scales[:, :, None] * scales[:, None] + np.diag(damping + prior)
    pull = gradients * scales + prior * moves / scales
    return -np.linalg.solve(system, pull[..., None])[..., 0] * scales


def without_common_motion(moves: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Less the turn, shift and scaling of the whole world that explains them best. Photos cannot
    tell those apart, and they would carry the scene out of the capture's coordinates."""
    offsets, eye = centres - centres.mean(0), np.eye(3)
    basis = np.zeros((len(moves), 6, 7))
    basis[:, :3, :3] = basis[:, 3:, 3:6] = eye
    basis[:, 3:, :3] = np.cross(offsets[:, None], eye)
    basis[:, 3:, 6] = offsets
    # Whichever of turns and shifts needed less correcting is trusted more.
    spreads = np.sqrt(np.square(moves).reshape(-1, 2, 3).mean((0, 2))).repeat(3)
    if not spreads.all():
        return moves
    design = (basis / spreads[:, None]).reshape(-1, 7)
    lengths = np.linalg.norm(design, axis=0).clip(1e-300)
    common = np.linalg.lstsq(design / lengths, (moves / spreads).ravel())[0] / lengths
    return moves - basis @ common

"""Small pose corrections, for many cameras at once.

A move is six numbers in the world's axes: a rotation vector about the camera's own centre (the
turn), and a translation (the shift).
"""

import numpy as np
from scipy.spatial.transform import Rotation

from ...backends import camera_stats

# Both are shares of the curvature. Shifts are held harder, or a camera would orbit what it sees.
TURN_PRIOR, SHIFT_PRIOR = 0.003, 0.5
TURN_DAMPING, SHIFT_DAMPING = 0.01, 0.05


def positions(poses: np.ndarray) -> np.ndarray:
    """Returns the camera centres of world-to-camera matrices [N, 3 or 4, 4]."""
    return -np.einsum("nij,ni->nj", poses[:, :3, :3], poses[:, :3, 3])


def moved(poses: np.ndarray, moves: np.ndarray) -> np.ndarray:
    turns, new = Rotation.from_rotvec(-moves[:, :3]).as_matrix(), poses.copy()
    new[:, :3, :3] = poses[:, :3, :3] @ turns
    new[:, :3, 3] = -np.einsum("nij,nj->ni", new[:, :3, :3], positions(poses) + moves[:, 3:])
    return new


def motion_and_curvature(sums: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns M [N, 6, 6], such that a move x shifts the picture by x^T M x square pixels along
    each axis, and the loss's second derivative with respect to such a shift, [N].

    The derivative is Gauss-Newton's, for a squared error with the same size and slope as the loss.
    """
    motion, (rows, columns) = np.zeros((len(sums), 6, 6)), camera_stats.UPPER
    upper = sums[:, camera_stats.MOTION] / sums[:, camera_stats.MOTION_WEIGHT, None]
    motion[:, rows, columns] = motion[:, columns, rows] = upper
    slopes, errors = sums[:, camera_stats.SQUARED_SLOPE], sums[:, camera_stats.SQUARED_ERROR]
    return motion, losses * slopes / errors


def block_means(hessians: np.ndarray) -> np.ndarray:
    """Returns the diagonals [N, 6], averaged within turn and shift so that no axis is special."""
    return np.einsum("nii->ni", hessians).reshape(-1, 2, 3).mean(2).repeat(3, 1)


def newton_steps(hessians: np.ndarray, gradients: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Returns Newton steps [N, 6], with a prior towards no move. They are damped, because a turn
    and a sideways shift look much alike."""
    scales = block_means(hessians) ** -0.5  # so that the world's unit does not matter
    prior = np.repeat([TURN_PRIOR, SHIFT_PRIOR], 3)
    damping = np.repeat([TURN_DAMPING, SHIFT_DAMPING], 3)
    system = hessians * scales[:, :, None] * scales[:, None] + np.diag(damping + prior)
    scaled_gradients = gradients * scales + prior * moves / scales
    return -np.linalg.solve(system, scaled_gradients[..., None])[..., 0] * scales


def without_common_motion(moves: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Returns the moves without the similarity transform that best explains them. Photos cannot
    constrain it, and it would carry the scene out of the capture's coordinates."""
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

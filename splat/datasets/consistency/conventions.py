"""The ways in which writers of poses and points commonly differ from a format's rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

_FLIP = np.diag([1.0, -1, -1])  # between OpenCV's camera axes and OpenGL's
_DIRECTIONS = ("right", "left"), ("down", "up"), ("forward", "back")
_AXES_NAMES = {"right, down, forward": "OpenCV's", "right, up, back": "OpenGL's"}


def _axis_changes() -> Iterator[np.ndarray]:
    for order, signs in product(permutations(range(3)), product((1.0, -1.0), repeat=3)):
        yield np.eye(3)[list(order)] * signs


# Those that only reverse axes come first, being the commonest.
AXIS_CHANGES = sorted(_axis_changes(), key=lambda change: bool(np.linalg.det(change) < 0))
AXIS_TURNS = AXIS_CHANGES[:24]  # the others mirror


def describe_change(change: np.ndarray) -> str:
    axes = (f"{'-' * int(row.sum() < 0)}{'xyz'[np.abs(row).argmax()]}" for row in change)
    return f"(x, y, z) to ({', '.join(axes)})"


@dataclass(frozen=True, eq=False)
class Convention:
    """Another reading of the same numbers."""

    assumed_axes: np.ndarray  # [3, 3]: columns x, y and z of the format's camera, in ours
    axes: np.ndarray  # likewise, of the writer's
    rotation_inverted: bool
    translation_inverted: bool

    def applied(self, poses: np.ndarray) -> np.ndarray:
        """`poses` [N, 4, 4], world to camera, were read by the format's rules."""
        rotations = poses[:, :3, :3].transpose(0, 2, 1)
        positions = -rotations @ poses[:, :3, 3:]
        stored = rotations @ self.assumed_axes
        to_world = stored.transpose(0, 2, 1) if self.rotation_inverted else stored
        if self.translation_inverted:
            positions = -to_world @ positions
        result = poses.copy()
        result[:, :3, :3] = self.axes @ to_world.transpose(0, 2, 1)
        result[:, :3, 3:] = -result[:, :3, :3] @ positions
        return result

    def __str__(self) -> str:
        faults = {
            "inverted": self.rotation_inverted and self.translation_inverted,
            "stored with their rotations transposed": self.rotation_inverted
            > self.translation_inverted,
            "stored with translations in place of positions": self.translation_inverted
            > self.rotation_inverted,
            f"in {_describe_axes(self.axes)}": (self.axes != self.assumed_axes).any(),
        }
        return " and ".join(fault for fault, holds in faults.items() if holds)


def other_conventions(opengl_axes: bool) -> list[Convention]:
    """For a format with those axes or with OpenCV's, the commonest first."""
    assumed = _FLIP if opengl_axes else np.eye(3)
    usual = [assumed, _FLIP @ assumed]
    rare = [turn for turn in AXIS_TURNS if not any((turn == axes).all() for axes in usual)]
    inversions = (False, False), (True, True), (True, False), (False, True)
    readings = [*product(inversions, usual), *product(inversions, rare)]
    return [Convention(assumed, axes, *inverted) for inverted, axes in readings[1:]]


def _describe_axes(axes: np.ndarray) -> str:
    words = ", ".join(_DIRECTIONS[np.abs(a).argmax()][int(a.sum() < 0)] for a in axes.T)
    return f"{_AXES_NAMES.get(words, 'other')} camera axes ({words})"

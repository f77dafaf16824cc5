"""PLY files that hold a moving scene, or that are only part of a model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...splat.errors import InputError
from ...splat.io.columns import columns, field_names
from ..interchange.arrays import GaussianArrays, logit, note
from .properties import require_properties

_BY_FRAME = "Export one 3DGS PLY for each frame with the tool that made it."
# By a property that only they have. Read as a still scene, each would be a wrong one.
_UNREADABLE = {
    ("f_t_0", "f_dc_3"): "a full Spacetime Gaussians model, whose colours need its network",
    ("rot_r_0", "scale_t", "scale_t_0", "scaling_t"): "a moving scene of 4D Gaussians",
    ("t_scale", "duration", "lifespan"): "a moving scene whose Gaussians each last only a while",
    ("motion_opacity", "motion_xyz_0_0"): "the moving part of an Ex4DGS model",
}
_ANCHORS = "f_anchor_feat_0"
_MOVING = "motion_0", "vx", "velocity_x", "velocity_0", "vel_x", "xyz_disp_0"
_TIMES = "t", "time", "timestamp", "frame"
_DEFORMATION = "deformation.pth"  # as 4DGaussians saves it, beside the scene at rest
_TRIED_TIMES = 0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8  # quantiles of the Gaussians' own times
_FAINTEST = 1 / 255  # the rasterizer draws nothing that is fainter


def refuse_other_models(path: Path, head: np.ndarray) -> None:
    names = field_names(head)
    if _ANCHORS in names:
        cause = "is a Scaffold-GS model: it holds anchors, and a network makes its Gaussians."
        raise InputError(path, cause, "Export plain Gaussians with the tool that made it.")
    for marks, what in _UNREADABLE.items():
        found = [mark for mark in marks if mark in names]
        if found and (found != ["f_dc_3"] or Moment.is_stated_by(head)):
            cause = f"is {what} (it has {found[0]}), which cannot be read."
            raise InputError(path, cause, _BY_FRAME)


def note_ignored_motion(path: Path, sample: np.ndarray, elements: tuple[str, ...]) -> None:
    """Warns of motion that is ignored, in a file whose stored values are a scene by themselves."""
    names = field_names(sample)
    times = [name for name in _TIMES if name in names and len(np.unique(sample[name])) > 1]
    moving = [name for name in _MOVING if name in names and sample[name].any()]
    moving += [name for name in elements if name.startswith("delta_vertex_")]  # Brush's frames
    if (path.parent / _DEFORMATION).is_file():
        moving.append(_DEFORMATION)
    if times:
        note(path, f"its Gaussians each have a time ({times[0]}), and all are shown at once.")
    elif moving:
        note(path, f"is a moving scene ({moving[0]}); this is the one moment that it stores.")


@dataclass(frozen=True)
class Moment:
    """One instant of a Spacetime Gaussians model, whose Gaussians each fade in and out."""

    time: float
    path_terms: tuple[list[str], ...]  # of the offset's polynomial, from the linear one up
    spin: list[str]

    @staticmethod
    def is_stated_by(head: np.ndarray) -> bool:
        return not {"trbf_center", "trbf_scale"}.isdisjoint(field_names(head))

    @staticmethod
    def of(path: Path, sample: np.ndarray) -> "Moment":
        require_properties(path, sample, ["trbf_center", "trbf_scale"])
        names, time = field_names(sample), _fullest_time(sample)
        terms = [[f"motion_{3 * power + axis}" for axis in range(3)] for power in range(3)]
        terms = [term for term in terms if term[0] in names]
        spin = [f"omega_{index}" for index in range(4)] if "omega_0" in names else []
        require_properties(path, sample, [*spin, *(name for term in terms for name in term)])
        note(path, f"is a moving scene (Spacetime Gaussians); this is its moment {time:.3g}.")
        return Moment(time, tuple(terms), spin)

    @np.errstate(all="ignore")  # what is not finite is dropped later, and counted
    def apply(self, table: np.ndarray, rows: GaussianArrays) -> np.ndarray:
        """Moves `rows` to this time, and returns which of them are invisible then."""
        elapsed, presence = _at(self.time, table)
        for power, term in enumerate(self.path_terms, 1):
            rows.means[:] += columns(table, term) * elapsed[:, None] ** power
        if self.spin:
            rows.quats[:] += columns(table, self.spin) * elapsed[:, None]
        opacities = rows.opacities * presence
        rows.logit_opacities[:] = logit(opacities)
        return opacities < _FAINTEST


def _fullest_time(sample: np.ndarray) -> float:
    """Returns the time at which the most is visible. Between a model's frames, little may be."""
    centres = columns(sample, ["trbf_center"])
    if not len(centres := centres[np.isfinite(centres)]):
        return 0.5
    times = np.quantile(centres, _TRIED_TIMES, method="lower").tolist()
    return max(times, key=lambda time: np.nansum(_at(time, sample)[1]))


@np.errstate(all="ignore")
def _at(time: float, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the time since each Gaussian's own centre in time, and the factor on its opacity."""
    centres, log_spans = columns(table, ["trbf_center", "trbf_scale"]).T
    elapsed = np.float32(time) - centres
    return elapsed, np.exp(-np.square(elapsed / np.exp(log_spans)))

"""Properties that the header calls integers. PLY has no half float, so writers store its bits."""

from pathlib import Path

import numpy as np

from ...splat.errors import InputError
from ...splat.io.columns import columns, field_names
from .properties import BASE_COLOR, MEANS, PLAIN_COLOR, QUATS, SCALES, layout_of

_SURE = 0.98  # of the values must fit a reading; the others may be bad Gaussians
_LARGEST_HALF = 100  # of a log scale, a logit or a colour
_OCTAVES = 6  # hold the middle half of real values. Integers read as halves spread over 15
_UNIT_SLACK = 0.05  # in the length of a quantised unit quaternion
_DIMMEST = 0.05  # the usual colour or opacity. A dark integer reads as a far darker half
_LONGEST_QUAT = 3  # trainers do not normalise them, but they stay near 1


def with_halves(sample: np.ndarray) -> np.dtype:
    """Returns the sample's layout, with 16-bit integers that hold half floats retyped."""
    names, layout = field_names(sample), sample.dtype
    short = {name for name in names if layout[name].kind in "iu" and layout[name].itemsize == 2}
    if not short:
        return layout

    def retyped(chosen: set[str]) -> np.dtype:
        fields = {str(name): field[:2] for name, field in (layout.fields or {}).items()}
        for name in chosen:
            fields[name] = np.dtype("f2").newbyteorder(layout[name].byteorder), fields[name][1]
        return layout_of(fields, layout.itemsize)

    tried, halves = sample.view(retyped(short)), set()
    opacities = ["opacity"], ["opacity_linear"], ["alpha"]
    fractions = PLAIN_COLOR, *opacities  # integers are a reading of these too, so they go last
    for group in (MEANS, SCALES, BASE_COLOR, QUATS, *fractions):
        if not (present := [name for name in group if name in short]):
            continue
        values = columns(tried, present)
        if group is QUATS and _are_quantised_quats(columns(sample, present), layout[present[0]]):
            continue
        if group in fractions and not halves and not _fit_alone(values, group == ["opacity"]):
            continue
        if _look_real(values, np.inf if group is MEANS else _LARGEST_HALF) and (
            group is not QUATS or _are_short(values)
        ):
            halves.update(present)
    rest = [name for name in short if name.startswith("f_rest_")]  # often all but zero
    if rest and len(sample) and _share_below(columns(tried, rest), _LARGEST_HALF) >= _SURE:
        halves.update(rest)
    if SCALES[0] in halves:  # properties such as motion have no usual range to be judged by
        halves |= short.difference(MEANS, BASE_COLOR, PLAIN_COLOR, QUATS, rest, *opacities)
    return retyped(halves)


def require_known_ranges(path: Path, sample: np.ndarray, rest: list[str]) -> None:
    """Refuses integers whose meaning depends on a range that the file does not state."""
    names, layout = field_names(sample), sample.dtype
    for name in (*MEANS, *SCALES, *rest, *BASE_COLOR, "opacity"):
        if name not in names or (kind := layout[name]).kind == "f" or not len(sample):
            continue
        if name in MEANS and np.ptp(sample[name].astype(float)) <= 1 << 15:
            continue  # whole-number positions, not a range that was stretched over the type's
        is_fraction = name == "opacity" or (name in BASE_COLOR and kind.itemsize == 1)
        if kind.itemsize <= 2 and not (is_fraction and kind.kind == "u"):
            raise InputError(
                path,
                f"stores {name} as {kind.name}, and does not say what those integers stand for.",
                "Export the scene again with float properties.",
            )


@np.errstate(over="ignore", invalid="ignore")  # the other components may be wild floats
def quat_centre(path: Path, sample: np.ndarray) -> float:
    """Returns the stored value that means zero in a quaternion: the middle of an unsigned range."""
    if (kind := sample.dtype[QUATS[0]]).kind == "f" or not len(sample):
        return 0.0
    quats = columns(sample, QUATS)
    if _are_quantised_quats(quats, kind):
        return _centre(quats, kind)
    if kind.kind == "i" and np.abs(quats).max() <= 1:  # whole numbers, written as such
        return 0.0
    cause = f"stores rotations as {kind.name}, and they are neither half floats nor unit length."
    raise InputError(path, cause, "Export the scene again with float properties.")


def _centre(quats: np.ndarray, kind: np.dtype) -> float:
    """Returns the zero of quantised quaternions. Writers use the middle of the range or the integer
    above it, and the right one gives unit lengths."""
    if kind.kind == "i":
        return 0.0
    middle = np.iinfo(kind).max / 2
    return min(middle + 0.5, middle, key=lambda at: np.linalg.norm(quats - at, axis=1).std())


def _are_quantised_quats(quats: np.ndarray, kind: np.dtype) -> bool:
    if not len(quats):
        return False
    lengths = np.linalg.norm(quats - _centre(quats, kind), axis=1) / 2.0 ** (8 * kind.itemsize - 1)
    return bool((np.abs(lengths - 1) < _UNIT_SLACK).mean() >= _SURE)


@np.errstate(invalid="ignore")
def _fit_alone(halves: np.ndarray, may_be_logits: bool) -> bool:
    """Returns whether colours or opacities are half floats in a file that has no others. The test
    is strict, since much of an integer's range reads as valid half floats too."""
    if not halves.size:
        return False
    if may_be_logits and min((halves < 0).mean(), (halves > 0).mean()) > 1 - _SURE:
        return True
    are_fractions = ((halves >= 0) & (halves <= 1)).all(axis=1)
    return bool(are_fractions.mean() >= _SURE and (halves > _DIMMEST).mean() > 0.5)


def _are_short(quats: np.ndarray) -> bool:
    lengths = np.linalg.norm(np.nan_to_num(quats, posinf=0, neginf=0), axis=1)
    return bool(np.median(lengths) < _LONGEST_QUAT)


@np.errstate(invalid="ignore")  # a NaN may signal
def _share_below(halves: np.ndarray, largest: float) -> float:
    return float((np.abs(halves) <= largest).mean())


@np.errstate(invalid="ignore")
def _look_real(halves: np.ndarray, largest: float) -> bool:
    """Returns whether the values are plausible half floats. Small integers would read as
    subnormals, and large ones as NaNs or wild magnitudes."""
    sizes = np.abs(halves).max(axis=1)
    sizes = sizes[(sizes != 0) & ~np.isinf(sizes)]
    if not len(sizes):
        return bool(halves.size)
    sound = (sizes >= np.finfo(np.float16).smallest_normal) & (sizes <= largest)
    if (~sound).sum() > max(1, (1 - _SURE) * len(halves)) or not sound.any():
        return False
    low, high = np.log2(np.quantile(sizes[sound], [0.25, 0.75]))
    return bool(high - low <= _OCTAVES)

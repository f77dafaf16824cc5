"""Converting colours to sRGB, from primaries and a transfer curve as ITU-T H.273 numbers them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

Array = np.ndarray
Curve = Callable[[Array], Array]  # from a signal in 0..1 to light, where white is 1
Chromaticities = tuple[float, ...]  # x and y of white, red, green and blue

_D65 = 0.3127, 0.3290
SRGB = *_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06
ADOBE_RGB = *_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06
_P3 = 0.680, 0.320, 0.265, 0.690, 0.150, 0.060
_PRIMARIES = {  # the others are sRGB's, or those of analogue television, which are close
    9: ("BT.2020", (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046)),
    11: ("DCI-P3", (0.314, 0.351, *_P3)),
    12: ("Display P3", (*_D65, *_P3)),
}
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
# As for video: HDR's reference white (ITU-R BT.2408) becomes 1. Up to half of that stays linear,
# and the rest rolls off. The curve is fixed, so a surface has one colour in every photo.
_WHITE_NITS, _PEAK_NITS, _KNEE = 203, 1000, 0.5
_HLG_SYSTEM_GAMMA = 1.2
_LIGHT_LEVELS = 65535  # in the table that encodes light: a 20th of a level apart in the shadows


@dataclass(frozen=True, eq=False)
class Conversion:
    name: str  # of the space that it converts from, for the user
    mode: str  # Pillow's name for the channels that it takes
    apply: Callable[[Array], Array]  # [H, W, C] uint8 or uint16, to sRGB [H, W, 3] uint8


def srgb_curve(signal: Array) -> Array:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def power_curve(gamma: float) -> Curve:
    return lambda signal: signal**gamma


def _pq_curve(signal: Array) -> Array:
    root = signal ** (32 / 2523)
    share = (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    return share * (10000 / _WHITE_NITS)


def _hlg_curve(signal: Array) -> Array:
    """To the scene's light, from 0 to 1."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal * signal / 3, bright)


# Displays show BT.709's curve, and an unstated one, as sRGB's.
_CURVES = {
    4: ("gamma 2.2", power_curve(2.2)),
    5: ("gamma 2.8", power_curve(2.8)),
    8: ("linear", power_curve(1)),
    16: ("PQ", _pq_curve),
    17: ("gamma 2.6", power_curve(2.6)),
    18: ("HLG", _hlg_curve),
}
_ENCODED = np.searchsorted(
    srgb_curve((np.arange(255) + 0.5) / 255), np.linspace(0, 1, _LIGHT_LEVELS + 1)
).astype(np.uint8)


def from_code_points(primaries: int, transfer: int) -> Conversion | None:
    """None for sRGB."""
    if primaries not in _PRIMARIES and transfer not in _CURVES:
        return None
    gamut, chromaticities = _PRIMARIES.get(primaries, ("sRGB", SRGB))
    curve_name, curve = _CURVES.get(transfer, ("", srgb_curve))
    return from_primaries(f"{gamut} {curve_name}".strip(), chromaticities, curve)


def from_primaries(name: str, chromaticities: Chromaticities, curve: Curve) -> Conversion:
    """White stays white, and a colour that sRGB lacks is clipped to its gamut."""
    (source, white), (target, d65) = _to_xyz(chromaticities), _to_xyz(SRGB)
    adapted = np.linalg.solve(
        _BRADFORD, _BRADFORD * ((_BRADFORD @ d65) / (_BRADFORD @ white))[:, None]
    )
    matrix = np.linalg.solve(target, adapted @ source).astype(np.float32)
    lights = curve(np.linspace(0, 1, 65536)).astype(np.float32)
    return Conversion(name, "RGB", partial(_convert, matrix, lights, curve))


def _to_xyz(chromaticities: Chromaticities) -> tuple[Array, Array]:
    """The matrix from linear RGB, and the XYZ of white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    columns = np.array([x, y, 1 - x - y])
    white, primaries = columns[:, 0] / y[0], columns[:, 1:]
    return primaries * np.linalg.solve(primaries, white), white


def _convert(matrix: Array, lights: Array, curve: Curve, levels: Array) -> Array:
    light = (lights[::257] if levels.dtype == np.uint8 else lights)[levels.reshape(-1, 3)]
    if curve is _hlg_curve:  # from the scene's light to a display's
        gain = (light @ _BT2020_LUMINANCE) ** (_HLG_SYSTEM_GAMMA - 1) * (_PEAK_NITS / _WHITE_NITS)
        light *= gain[:, None]
    light = light @ matrix.T
    if curve in (_pq_curve, _hlg_curve):
        light *= _roll_off(light.max(axis=1, keepdims=True))
    places = (light.clip(0, 1, out=light) * _LIGHT_LEVELS + 0.5).astype(np.uint16)
    return _ENCODED[places].reshape(levels.shape)


def _roll_off(brightest: Array) -> Array:
    """The gain of a Möbius curve, which leaves the knee at slope 1 and takes the peak to 1."""
    brightest = np.maximum(brightest, _KNEE)
    bend = 1 / (1 - _KNEE) - 1 / (_PEAK_NITS / _WHITE_NITS - _KNEE)
    above = brightest - _KNEE
    return (_KNEE + above / (1 + bend * above)) / brightest

# pyright: reportMissingImports=false
"""Draco as the peer of the video codec, given every help that it can take."""

import time
from dataclasses import dataclass

import numpy as np

from ...codec.interchange.arrays import GaussianArrays, logit
from ...splat import Gaussians
from ...splat.morton import morton_order

# Attributes are rounded beforehand, each to a step that suits it. Halving them adds a position bit.
POSITION_BITS = 14
STEPS = {"quats": 0.02, "log_scales": 0.06, "opacities": 0.02, "sh": 0.05}
LEVEL = 7  # Draco's own default; higher levels code point clouds no smaller


@dataclass(frozen=True)
class RoundTrip:
    scene: Gaussians
    size: int
    encoding: float  # seconds in Draco
    decoding: float


def draco_round_trip(scene: Gaussians, halvings: int) -> RoundTrip:
    """Codes the scene by whichever of Draco's methods is smaller: a k-d tree, or differences along
    a space-filling curve."""
    ordered = scene.select(morton_order(scene.means))
    trips = [_round_trip(ordered, halvings, sequential) for sequential in (False, True)]
    return min(trips, key=lambda trip: trip.size)


def _round_trip(scene: Gaussians, halvings: int, sequential: bool) -> RoundTrip:
    import DracoPy

    rows = GaussianArrays.of(scene)
    unit = rows.quats / np.linalg.norm(rows.quats, axis=1, keepdims=True)
    values = {
        "quats": unit * np.where(unit[:, :1] < 0, -1, 1),
        "log_scales": np.maximum(rows.log_scales, rows.log_scales.max(1, keepdims=True) - 10),
        "opacities": rows.opacities[:, None],
        "sh": rows.sh.reshape(len(rows), -1),
    }
    steps = {name: step / 2**halvings for name, step in STEPS.items()}
    levels = {name: np.rint(values[name] / steps[name]) for name in values}
    lows = {name: array.min(0) for name, array in levels.items()}
    attributes = {name: (levels[name] - lows[name]).astype(np.uint16) for name in values}
    began = time.perf_counter()
    data = DracoPy.encode(
        rows.means,
        quantization_bits=POSITION_BITS + halvings,
        compression_level=LEVEL,
        preserve_order=sequential,
        generic_attributes=attributes,
    )
    encoded = time.perf_counter()
    cloud = DracoPy.decode(data)
    decoded = time.perf_counter()
    found = {
        name: (cloud.get_attribute_by_name(name)["data"] + lows[name]) * steps[name]
        for name in values
    }
    logits = logit(found["opacities"][:, 0].clip(1e-4, 1 - 1e-4))
    sh = found["sh"].reshape(-1, *rows.sh.shape[1:])  # it merges Gaussians that are the same
    result = GaussianArrays(np.array(cloud.points), found["quats"], found["log_scales"], logits, sh)
    return RoundTrip(result.gaussians(scene), len(data), encoded - began, decoded - encoded)

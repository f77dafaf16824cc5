"""PlayCanvas's SOG: one lossless WebP image for each attribute, described by a meta.json.

Versions 1 to 3 are read. Version 2, which every SOG viewer reads, is written as one archive.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import torch

from ...splat.errors import InputError
from ...splat.gaussians import Gaussians
from ...splat.morton import morton_order
from ..checks import damaged, require_room_to_read
from ..interchange.arrays import (
    COLOR_BOUNDS,
    FLAT_LOG_SCALE,
    LOG_SCALE_BOUNDS,
    GaussianArrays,
    from_colors,
    from_smallest_three,
    logit,
    note,
    to_bytes,
    to_smallest_three,
)
from ..interchange.export import NEGLIGIBLE, ExportReport, Saliency, exporting
from ..interchange.metadata import apply_comments, scene_comments
from .container import (
    MAX_SIDE,
    META_FILE,
    PALETTE_COLUMNS,
    QUAT_TAG,
    Attribute,
    Description,
    Fetch,
    encode_image,
    open_files,
    parse_meta,
    read_image,
    recognises,
    write_archive,
)
from .kmeans import fit_codebook, fit_palette

_BYTES = np.arange(256, dtype=np.float32)
_DEGREES = {3: 1, 8: 2, 15: 3, 24: 4}  # by the number of higher coefficients
_MODELS = None, "default", "antialiased", "2dgs"
_OUTLIER_SHARE = 0.05  # of the pixels may be bad; with more, the image is the wrong one
NAME = "SOG"
_MAX_COUNT = (MAX_SIDE - MAX_SIDE % 4) ** 2
_SH_LIMIT = 16  # far beyond a trained scene's; float32 distances would not survive a wild value
_REACHES = [2**power for power in range(12, 3, -1)]  # in radii of the scene
Images = dict[str, np.ndarray]
__all__ = ["NAME", "read", "recognises", "write"]


def read(path: Path) -> Gaussians:
    with open_files(path) as (text, fetch):
        scene = parse_meta(path, text)
        count = scene.means.shape[0] if scene.means.shape else scene.count
        if count is None:
            raise damaged(path, "does not say how many Gaussians it has.")
        require_room_to_read(path, "SOG", count, (scene.higher.bands or 3) if scene.higher else 0)
        with np.errstate(over="ignore", invalid="ignore"):  # `finite` counts what overflows
            rows = _Decoder(path, fetch, scene.version, count).rows(scene)
    if scene.model == "2dgs":  # whatever stands in the third scale was never trained
        rows.log_scales[:, 2] = np.fmin(rows.log_scales[:, 2], FLAT_LOG_SCALE)
    if scene.model not in _MODELS:
        note(path, f"its model {scene.model!r} is not known, and was taken for plain Gaussians.")
    antialiased = scene.antialias or scene.model == "antialiased"
    gaussians = replace(rows.finite(path).gaussians(), antialiased=antialiased)
    return apply_comments(path, gaussians, scene.comments)


@dataclass(frozen=True)
class _Decoder:
    path: Path
    fetch: Fetch
    version: int
    count: int

    def rows(self, scene: Description) -> GaussianArrays:
        means, base = self._means(scene.means), self._pixels(scene.base)
        scales = self._pixels(scene.scales)[:, :3]
        sh = self._higher_sh(scene.higher)
        if self.version == 1:
            log_scales = self._in_range(scene.scales, scales / np.float32(255))
            values = self._in_range(scene.base, base / np.float32(255))
            sh[:, 0], logits = values[:, :3], values[:, 3]
        else:
            log_scales = self._looked_up(scene.scales, scales, null=-math.inf)
            sh[:, 0] = self._looked_up(scene.base, base[:, :3])
            logits = logit(_BYTES / 255 if self.version == 2 else (_BYTES / 204) ** 2)[base[:, 3]]
        return GaussianArrays(means, self._quats(scene.quats), log_scales, logits, sh)

    def _means(self, means: Attribute) -> np.ndarray:
        lower, upper = (self._pixels(means, file)[:, :3] for file in (0, 1))
        logs = self._in_range(means, (lower + 256.0 * upper) / 65535)
        return np.copysign(np.expm1(np.abs(logs)), logs).astype(np.float32)

    def _quats(self, quats: Attribute) -> np.ndarray:
        pixels = self._pixels(quats)
        rgb = pixels[:, :3].astype(np.float32)
        if self.version == 3:  # a rotation vector, in half turns
            vectors = (rgb - 128) / 127
            turns = np.linalg.norm(vectors, axis=1, keepdims=True)
            sines = vectors * (math.pi / 2) * np.sinc(turns / 2)
            return np.hstack([np.cos(turns * (math.pi / 2)), sines])
        untagged = pixels[:, 3] < QUAT_TAG
        self._require_few(untagged, f"{quats.files[0]} does not hold packed rotations.")
        rotations = from_smallest_three(pixels[:, 3] % 4, rgb / 127.5 - 1)
        rotations[untagged] = np.nan
        return rotations

    def _higher_sh(self, higher: Attribute | None) -> np.ndarray:
        """Returns the harmonics [N, coefficients, 3], with the base colour left unset."""
        if higher is None or higher.bands == 0:
            return np.empty((self.count, 1, 3), np.float32)
        most = 1 << (18 if self.version == 3 else 16)
        name = higher.files[0]
        image = read_image(self.path, self.fetch, name, min(higher.count or most, most) * 24)
        rest = image.shape[1] / PALETTE_COLUMNS
        if rest not in _DEGREES or higher.bands not in (None, _DEGREES[int(rest)]):
            raise damaged(self.path, f"{name} is {image.shape[1]} wide, which fits no SH degree.")
        entries = image.reshape(-1, int(rest), 4)[: higher.count, :, :3]
        if self.version == 1:
            palette = self._in_range(higher, entries / np.float32(255))
        else:
            palette = self._looked_up(higher, entries)
        labels = self._pixels(higher, 1).view("<u4")[:, 0]
        labels = labels & (0xFFFFFF if self.version == 3 else 0xFFFF)
        cause = f"{higher.files[1]} points past the end of the SH palette."
        self._require_few(labels >= len(palette), cause)
        palette = np.pad(palette, ((0, 1), (1, 0), (0, 0)), constant_values=np.nan)
        return palette[np.minimum(labels, len(palette) - 1)]

    def _require_few(self, bad: np.ndarray, cause: str) -> None:
        """Refuses many bad values. Callers turn a few into NaN, to be dropped and counted."""
        if bad.sum() > max(1, _OUTLIER_SHARE * len(bad)):
            raise damaged(self.path, cause)

    def _pixels(self, attribute: Attribute, file: int = 0) -> np.ndarray:
        """Returns one of an attribute's images as [N, 4]."""
        if file >= len(attribute.files):
            raise damaged(
                self.path, f"does not name the image that goes with {attribute.files[0]}."
            )
        name = attribute.files[file]
        pixels = read_image(self.path, self.fetch, name, self.count).reshape(-1, 4)
        if len(pixels) < self.count:
            raise damaged(
                self.path, f"{name} has {len(pixels):,} pixels for {self.count:,} splats."
            )
        return pixels[: self.count]

    def _in_range(self, attribute: Attribute, fractions: np.ndarray) -> np.ndarray:
        ends = attribute.mins, attribute.maxs
        if any(end is None or np.shape(end) not in ((), fractions.shape[-1:]) for end in ends):
            raise self._lacks("range", attribute)
        low, high = (np.array(end, fractions.dtype) for end in ends)
        return low + fractions * (high - low)

    def _looked_up(
        self, attribute: Attribute, indices: np.ndarray, null: float = math.nan
    ) -> np.ndarray:
        if attribute.codebook is None:
            raise self._lacks("codebook", attribute)
        codebook = [null if value is None else value for value in attribute.codebook]
        if missing := len(_BYTES) - len(codebook):
            cause = self._lacks("codebook", attribute).cause
            self._require_few((indices >= len(codebook)).ravel(), cause)
        return np.array(codebook + [math.nan] * missing, np.float32)[indices]

    def _lacks(self, what: str, attribute: Attribute) -> InputError:
        return damaged(self.path, f"lacks a whole {what} for {attribute.files[0]}.")


def write(path: Path, scene: Gaussians) -> None:
    if len(scene) > _MAX_COUNT:
        cause = f"SOG holds at most {_MAX_COUNT:,} Gaussians, not {len(scene):,}."
        raise InputError(path, cause, "Split the scene, or write .spz.")
    with exporting(path, NAME, scene) as (rows, report):
        rows = report.up_to_degree(rows, 3)
        if len(rows):  # neighbours are alike, and WebP predicts a pixel from the one before
            rows = rows[morton_order(torch.from_numpy(rows.means).double()).numpy()]
        saliency = Saliency.of(rows)
        rows = report.contracted(rows, saliency, _reach(rows.means, saliency))
        log_scales = report.clamped(rows.log_scales, *LOG_SCALE_BOUNDS, "log scales")
        low, high = from_colors(np.array(COLOR_BOUNDS)).tolist()
        base = report.clamped(rows.sh[:, 0], low, high, "base SH")
        images: Images = {}
        description = Description(
            version=2,
            asset={"generator": "tilesplat"},
            count=len(rows),
            means=_means(images, rows.means),
            scales=_coded(images, "scales.webp", log_scales, saliency.weights),
            quats=_quats(images, rows.quats),
            base=_coded(images, "sh0.webp", base, saliency.weights, to_bytes(255 * rows.opacities)),
            higher=_higher_sh(images, rows, saliency.weights, report) if rows.degree else None,
            model="antialiased" if scene.antialiased else None,
            comments=scene_comments(replace(scene, antialiased=False)) or None,
        )
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            files = dict(zip(images, pool.map(encode_image, images.values()), strict=True))
        write_archive(path, {META_FILE: msgspec.json.encode(description), **files})


def _reach(means: np.ndarray, saliency: Saliency) -> float:
    """Returns the radius to contract the scene to. All positions share one 16-bit range, so the
    farthest coarsen the rest."""

    def loss(reach: float) -> float:
        factors = saliency.shrinkage(reach)
        kept = saliency.centre + (means - saliency.centre) * factors[:, None]
        step = (_logs(kept.max(axis=0)) - _logs(kept.min(axis=0))) / 65535
        rounding = np.linalg.norm((1 + np.abs(kept)) * step, axis=1) / math.sqrt(12)
        return saliency.loss(rounding / factors + saliency.parallax(factors))

    everything = float(saliency.distances.max(initial=1))
    if not len(means) or (least := loss(everything)) <= NEGLIGIBLE:
        return everything
    best, least = everything, least / 2  # moving Gaussians has to be well worth it
    for reach in (radii * saliency.radius for radii in _REACHES):
        if reach < everything and (found := loss(reach)) < least:
            best, least = reach, found
            if least <= NEGLIGIBLE:
                break
    return best


def _logs(positions: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(positions), dtype=np.float64), positions)


def _means(images: Images, means: np.ndarray) -> Attribute:
    logs = _logs(means)
    low, high = (logs.min(axis=0), logs.max(axis=0)) if len(logs) else np.zeros((2, 3))
    high = np.where(high > low, high, low + 1)
    steps = np.rint((logs - low) / (high - low) * 65535).astype(np.uint16)
    images["means_l.webp"], images["means_u.webp"] = _image(steps & 255), _image(steps >> 8)
    return Attribute(["means_l.webp", "means_u.webp"], low.tolist(), high.tolist())


def _quats(images: Images, quats: np.ndarray) -> Attribute:
    largest, others = to_smallest_three(quats)
    images["quats.webp"] = _image(to_bytes((others + 1) * 127.5), QUAT_TAG + largest)
    return Attribute(["quats.webp"])


def _coded(
    images: Images,
    name: str,
    values: np.ndarray,
    weights: np.ndarray,
    alpha: np.ndarray | int = 255,
) -> Attribute:
    codebook, indices = fit_codebook(values, weights)
    images[name] = _image(indices, alpha)
    return Attribute([name], codebook=codebook.tolist())


def _higher_sh(
    images: Images, rows: GaussianArrays, weights: np.ndarray, report: ExportReport
) -> Attribute:
    higher = report.clamped(rows.sh[:, 1:], -_SH_LIMIT, _SH_LIMIT, "SH")
    rest = higher.shape[1]
    entries, labels = fit_palette(higher.reshape(len(rows), 3 * rest), weights)
    codebook, indices = fit_codebook(entries, np.bincount(labels, weights, len(entries)))
    images["shN_centroids.webp"] = _image(indices.reshape(-1, 3), width=PALETTE_COLUMNS * rest)
    images["shN_labels.webp"] = _image(np.column_stack([labels & 255, labels >> 8, 0 * labels]))
    files = ["shN_centroids.webp", "shN_labels.webp"]
    return Attribute(files, codebook=codebook.tolist(), count=len(entries), bands=rows.degree)


def _image(rgb: np.ndarray, alpha: np.ndarray | int = 255, width: int | None = None) -> np.ndarray:
    """Lays [N, 3] out as [H, W, 4]. Without a `width`, it is about square, in multiples of 4."""
    count = max(len(rgb), 1)
    if width:
        height = math.ceil(count / width)
    else:
        width = 4 * math.ceil(math.sqrt(count) / 4)
        height = 4 * math.ceil(count / width / 4)
    pixels = np.full((height * width, 4), (0, 0, 0, 255), np.uint8)
    pixels[: len(rgb), :3], pixels[: len(rgb), 3] = rgb, alpha
    return pixels.reshape(height, width, 4)

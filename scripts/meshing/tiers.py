"""The three tiers of fidelity on held-out photos: figures, and pictures side by side."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
import numpy as np
import torch
from PIL import Image, ImageDraw

from ...codec.cameras_json import NamedCamera
from ...splat.mesh.coloring import Shader
from ...splat.mesh.depth_maps import DepthMap, left_out
from ...splat.mesh.drawing import MeshRenderer
from ...splat.mesh.meshing import Meshed, Progress, counted
from ...splat.mesh.parallel import mapped
from ...splat.mesh.records import Mesh
from ...splat.mesh.tiers import MeshInPlace
from ...splat.rendering.evaluation import Score, score
from ..console.tables import print_table
from ..opening.held_out_photos import HeldOutPhotos
from ..opening.scene import OpenedScene
from .audit import report_name

TIERS = "splats", "mesh with view-dependent colour", "plain mesh"
CAPTION_WIDTH, CAPTION_HEIGHT = 200, 16  # smaller photos are enlarged to fit theirs


class _Scored(msgspec.Struct):
    name: str


class _Tier(msgspec.Struct):
    held_out: list[_Scored]


class _Report(msgspec.Struct):
    """What a mesh's report says of its pictures. Not every report lists them."""

    tiers: list[_Tier] = []
    pictures: list[str] = []


def picture_names(mesh: Path, photos: Sequence[str]) -> list[str]:
    """Numbered, since photos' names need be neither unique nor safe."""
    stems = (re.sub(r"[^\w-]+", "_", Path(name).stem)[-80:] for name in photos)
    return [f"{mesh.name}.tiers/{number:03}-{stem}.png" for number, stem in enumerate(stems)]


def earlier_pictures(mesh: Path) -> list[Path]:
    """Those that the report of the mesh to be replaced accounts for. The rest are the user's."""
    try:
        text = mesh.with_name(report_name(mesh)).read_bytes()
        report = msgspec.json.decode(text, type=_Report)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return []
    scored = [view.name for tier in report.tiers[:1] for view in tier.held_out]
    written = {mesh.parent / name for name in report.pictures or picture_names(mesh, scored)}
    return sorted(written.intersection(mesh.with_name(f"{mesh.name}.tiers").glob("*.png")))


def score_tiers(
    opened: OpenedScene,
    meshed: Meshed,
    exported: Mesh,
    file_bytes: int,
    photos: HeldOutPhotos,
    places: Sequence[Path],
    on_progress: Progress,
) -> list[dict[str, Any]]:
    """`exported` is what the file holds. Writes a picture of each photo to its place."""
    splats, near = opened.renderer, opened.framing.near_plane
    own = MeshRenderer(meshed.mesh, near)
    shader = Shader.fit(own, counted(meshed.sightings, "Fitting a shader", on_progress))
    renderers = (
        splats,
        MeshInPlace(splats, own, shader),
        MeshInPlace(splats, MeshRenderer(exported, near)),
    )

    def judge(job: tuple[NamedCamera, Path]) -> list[dict[str, Any]]:
        view = photos.view(job[0])
        if (beyond := left_out(DepthMap.of(splats, view.camera), *meshed.reach)).any():
            kept = ~beyond if view.mask is None else ~beyond & (view.mask > 0)
            view = replace(view, mask=kept * np.uint8(255))
        scores = [score(renderer, view) for renderer in renderers]
        _side_by_side(scores).save(job[1], compress_level=1)
        if view.mask is not None and not view.mask.any():  # it would count as a perfect match
            return []
        return [{"name": view.name, "psnr": found.psnr, "ssim": found.ssim} for found in scores]

    jobs = zip(counted(photos.cameras, "Scoring", on_progress), places, strict=True)
    if not (views := list(zip(*filter(None, mapped(judge, jobs)), strict=True))):
        return []
    sizes = opened.file.stat().st_size, file_bytes + shader.harmonics.nbytes, file_bytes
    return [
        {
            "tier": tier,
            **{measure: fmean(one[measure] for one in listed) for measure in ("psnr", "ssim")},
            "bytes": size,
            "held_out": listed,
        }
        for tier, size, listed in zip(TIERS, sizes, views, strict=True)
    ]


def print_tiers(tiers: Sequence[dict[str, Any]], views: int) -> None:
    rows = [
        {"drawn as": t["tier"], "PSNR (dB)": t["psnr"], "SSIM": t["ssim"], "MB": t["bytes"] / 1e6}
        for t in tiers
    ]
    print_table(f"Fidelity on {views} held-out views", rows)


def _side_by_side(scores: Sequence[Score]) -> Image.Image:
    pictures = [scores[0].photo, *(found.drawn for found in scores)]
    pixels = (255 * torch.cat([picture.cpu() for picture in pictures], 1)).round().byte().numpy()
    zoom = math.ceil(CAPTION_WIDTH / max(pictures[0].shape[:2]))
    pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
    sheet = Image.fromarray(np.pad(pixels, ((CAPTION_HEIGHT, 0), (0, 0), (0, 0))))
    captions = (f"{s.psnr:.1f} dB, {tier}" for tier, s in zip(TIERS, scores, strict=True))
    pen, width = ImageDraw.Draw(sheet), zoom * pictures[0].shape[1]
    for index, caption in enumerate(["photo", *captions]):
        pen.rectangle((index * width, 0, sheet.width, CAPTION_HEIGHT - 1), "black")
        pen.text((index * width + 3, 2), caption, "white")
    return sheet

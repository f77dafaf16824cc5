"""How fast splat video is coded, and how fast the same frames are read and written as files."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean

import torch

from ...codec import VideoReader, VideoWriter, read_scene, write_scene
from ...splat import Gaussians
from ...splat.backends.registry import get_backend
from ...splat.io.atomic import scratch_folder
from .generated_scene import generated_scene, swayed
from .measuring import timed
from .results import Row

SIZES = (100_000, 0), (30_000, 3), (300_000, 3)  # Gaussians, and the SH degree
FRAMES = 31  # after the first, one key frame and all that may be predicted from one
HIGHER_SH_GAIN = 2.5  # brings the generated scene's higher harmonics up to a trained scene's
FILE_ROUNDS = 3
JITTER = 0.05  # about a quantiser's step


def speed_rows(sizes: tuple[tuple[int, int], ...] = SIZES, frames: int = FRAMES) -> list[Row]:
    rows: list[Row] = []
    for count, degree in sizes:
        scene = source_scene(count, degree, get_backend().device)
        with scratch_folder() as folder:
            files = _file_rates(scene, folder / "frame.ply")
            for name, sequence in SEQUENCES.items():
                rates = coding_rates(partial(sequence, scene), frames, folder / "v.tsvideo")
                row = {"Gaussians": count, "SH degree": degree, "frames": name}
                rows.append({**row, **rates, **files})
    return rows


def source_scene(count: int, degree: int, device: torch.device) -> Gaussians:
    scene = generated_scene(count)
    scene.sh[:, 1:] *= HIGHER_SH_GAIN
    scene = replace(scene, sh=scene.sh[:, : (degree + 1) ** 2].contiguous())
    names = "means", "quats", "log_scales", "logit_opacities", "sh"
    return _shuffled(replace(scene, **{name: getattr(scene, name).to(device) for name in names}), 0)


def coding_rates(frame: Callable[[int], Gaussians], frames: int, path: Path) -> Row:
    """The video's own file is part of the time, and so is waiting for a GPU. The first frame, which
    allocates and finds a home view, is not. The scenes start and end on the first one's device."""
    device, timed, encoding = (first := frame(0)).means.device, frames - 1, 0.0
    at_once = timed if device.type == "cuda" else 1  # a GPU has room to hold them all
    with VideoWriter(path) as writer:
        writer.write(first)
        writer.flush()
        for start in range(1, frames, at_once):
            made = [frame(number) for number in range(start, start + at_once)]
            began = _clock(device)
            for scene in made:
                writer.write(scene)
            writer.flush()
            encoding += _clock(device) - began
    with VideoReader(path, device) as reader:
        next(played := iter(reader))
        began = _clock(device)
        for _ in played:
            pass
        decoding = _clock(device) - began
    return {
        "bytes a Gaussian": path.stat().st_size / (frames * len(first)),
        "encode (ms)": 1e3 * encoding / timed,
        "decode (ms)": 1e3 * decoding / timed,
        "encode (fps)": timed / encoding,
        "decode (fps)": timed / decoding,
    }


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _file_rates(scene: Gaussians, path: Path) -> Row:
    writing = fmean(timed(write_scene)(path, scene) for _ in range(FILE_ROUNDS))
    reading = fmean(timed(read_scene)(path) for _ in range(FILE_ROUNDS))
    return {"read a PLY (fps)": 1 / reading, "write a PLY (fps)": 1 / writing}


def _swayed(scene: Gaussians, number: int) -> Gaussians:
    with scene.means.device:
        return swayed(scene, number)


def _jittered(scene: Gaussians, number: int) -> Gaussians:
    moved, device = _swayed(scene, number), scene.means.device
    random = torch.Generator(device).manual_seed(number)
    noise = JITTER * torch.randn(len(scene), generator=random, dtype=torch.float32, device=device)
    return replace(
        moved,
        log_scales=moved.log_scales * (1 + noise[:, None] / 4),
        logit_opacities=moved.logit_opacities + 4 * noise.roll(1),
        sh=moved.sh + noise.roll(2)[:, None, None] * moved.sh.roll(1, 0).sign(),
    )


def _shuffled(scene: Gaussians, number: int) -> Gaussians:
    device = scene.means.device
    random = torch.Generator(device).manual_seed(number)
    return scene.select(torch.randperm(len(scene), generator=random, device=device))


SEQUENCES = {"swayed": _swayed, "every value changes": _jittered, "no identity": _shuffled}

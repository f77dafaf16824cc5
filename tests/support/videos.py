"""Sequences to put through the video codec."""

from dataclasses import replace

import torch

from tilesplat.codec import VideoReader, VideoWriter
from tilesplat.codec.video import records

from support.scene_files import TENSORS


def drifting(scene, number):
    """Every value moves at a steady rate of its own, so blocks keep their velocity."""
    random = torch.Generator().manual_seed(1)
    rates = {"means": 0.004, "quats": 0.06, "log_scales": 0.01, "logit_opacities": 0.1, "sh": 0.01}
    moved = {}
    for name, rate in rates.items():
        tensor = getattr(scene, name)
        moved[name] = tensor + number * rate * torch.randn(tensor.shape, generator=random)
    return replace(scene, **moved)


def shuffled(scene, seed):
    return scene.select(torch.randperm(len(scene), generator=torch.Generator().manual_seed(seed)))


def write_video(path, frames, **options):
    with VideoWriter(path, **options) as writer:
        for frame in frames:
            writer.write(frame)
    return path


def read_video(path):
    with VideoReader(path) as reader:
        return list(reader)


def frame_records(path):
    with path.open("rb") as file:
        return [r for r in records.records_from(file, 0) if r.kind in b"KP"]


def kinds(path):
    return b"".join(record.kind for record in frame_records(path)).decode()


def bits(frame):
    return b"".join(getattr(frame, name).cpu().numpy().tobytes() for name in TENSORS)

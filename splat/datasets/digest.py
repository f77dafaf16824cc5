"""Telling whether the views that resume a run are those that began it."""

import hashlib
from collections.abc import Sequence

from .capture import View

# Raise it when the same files come to give other views: other sizes, poses or photos left out.
LOADER_REVISION = 2


def digest_of(views: Sequence[View], *, channels: bool = False) -> str:
    """Of names, sizes, poses, and perhaps the counts of channels. Pixels are left out: decoders
    differ in the last bit. Checkpoints hold the result, so its definition must never change."""
    digest = hashlib.sha256()
    for view in views:
        digest.update(f"{view.name!a} {view.pixels.shape[: 3 if channels else 2]}".encode())
        pose = view.camera.world_to_camera.round(6) + 0.0  # no negative zero
        digest.update(pose.astype("<f4").tobytes())
    return f"{LOADER_REVISION}:{digest.hexdigest()}"


def same_views(saved: str, digest: str) -> bool:
    return saved.rpartition(":")[2] == digest.rpartition(":")[2]


def is_of_other_loader(saved: str) -> bool:
    """If so, the same capture may have another digest. Those of revision 1 have no number."""
    return not saved.startswith(f"{LOADER_REVISION}:")

"""The layout of Neural 3D Video: poses_bounds.npy, with a row for each camNN.mp4 that exists."""

from pathlib import Path

import numpy as np

from ..captures.files import name_list
from ..captures.reconstruction import NO_POINTS, PosedPhoto
from ..errors import InputError
from .arrays import checked_pose, pinhole, read_array
from .finding import reels_in
from .rig import Rig, RigCamera

FILE_NAME = "poses_bounds.npy"


def read_llff(path: Path) -> Rig:
    rows = read_array(path, None, 17, "Expected LLFF's 17 numbers for each camera.")
    reels = reels_in(path.parent) or reels_in(path.parent / "videos")
    # Other tools leave folders of pictures beside the cameras'.
    for names in (
        list(reels),
        [name for name in reels if reels[name].is_file()],
        [name for name in reels if name.lower().startswith("cam")],
    ):
        if len(names) == len(rows):
            cameras = [
                _camera(path, name, reels[name], row, held_out=name == "cam00")
                for name, row in zip(names, rows, strict=True)
            ]
            return Rig(path, cameras, NO_POINTS)
    raise InputError(
        path,
        f"has {len(rows)} poses, but {len(reels)} videos or folders of frames are beside it"
        + (f": {name_list(list(reels))}." if reels else "."),
        "Its rows belong to them in name order, so each must be there, and no other.",
    )


def _camera(source: Path, name: str, reel: Path, row: np.ndarray, held_out: bool) -> RigCamera:
    down, right, backward, position, lens = row[:15].reshape(3, 5).T
    pose, label = np.eye(4), f"camera {name}"
    pose[:3, :3] = right, down, -backward
    pose[:3, 3] = -pose[:3, :3] @ position
    height, width, focal = np.nan_to_num(lens)
    size = round(width), round(height)
    lens = pinhole(source, label, size, (focal, focal), (width / 2, height / 2))
    return RigCamera(
        PosedPhoto(name, reel, checked_pose(source, label, pose), lens, None, held_out)
    )

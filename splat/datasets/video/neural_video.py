"""The layout of Neural 3D Video: poses_bounds.npy, with a row for each camNN.mp4 that exists."""

from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ..files import name_list
from ..llff import posed_rows, read_cameras
from ..seed_points import find_point_cloud
from .finding import reels_in
from .rig import Rig, RigCamera

_TEST_CAMERA = "cam00"


def read_neural_video(path: Path, notes: list[str]) -> Rig:
    rows = read_cameras(path)
    reels = reels_in(path.parent) or reels_in(path.parent / "videos")
    # Other tools leave folders of pictures beside the cameras'.
    for names in (
        list(reels),
        [name for name in reels if reels[name].is_file()],
        [name for name in reels if name.lower().startswith("cam")],
    ):
        if len(names) == len(rows):
            posed, bad = posed_rows(rows, {name: reels[name] for name in names})
            cameras = [RigCamera(replace(p, in_test_split=p.name == _TEST_CAMERA)) for p in posed]
            return Rig(path, cameras, find_point_cloud([path.parent], notes), bad)
    raise InputError(
        path,
        f"has {len(rows)} poses, but {len(reels)} videos or folders of frames are beside it"
        + (f": {name_list(list(reels))}." if reels else "."),
        "Its rows belong to them in name order, so each must be there, and no other.",
    )

"""The layout of Neural 3D Video: poses_bounds.npy, with a row for each camNN.mp4 that exists."""

from pathlib import Path

from ..captures.files import name_list
from ..captures.llff import read_cameras
from ..captures.reconstruction import NO_POINTS, PosedPhoto
from ..errors import InputError
from .finding import reels_in
from .rig import Rig, RigCamera

_TEST_CAMERA = "cam00"


def read_neural_video(path: Path) -> Rig:
    rows = read_cameras(path)
    reels = reels_in(path.parent) or reels_in(path.parent / "videos")
    # Other tools leave folders of pictures beside the cameras'.
    for names in (
        list(reels),
        [name for name in reels if reels[name].is_file()],
        [name for name in reels if name.lower().startswith("cam")],
    ):
        if len(names) == len(rows):
            cameras = [
                RigCamera(PosedPhoto(name, reels[name], *row, in_test_split=name == _TEST_CAMERA))
                for name, row in zip(names, rows, strict=True)
            ]
            return Rig(path, cameras, NO_POINTS)
    raise InputError(
        path,
        f"has {len(rows)} poses, but {len(reels)} videos or folders of frames are beside it"
        + (f": {name_list(list(reels))}." if reels else "."),
        "Its rows belong to them in name order, so each must be there, and no other.",
    )

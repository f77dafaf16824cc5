"""A COLMAP model or a transforms.json of one moment, whose images name the cameras.

cam3.jpg stands for the video cam3.mp4 or the folder cam3/, and cam3/0000.jpg for either too.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

from ...errors import InputError
from ..files import name_list
from ..layout import read_reconstruction
from ..reconstruction import PosedPhoto
from .finding import reels_in
from .rig import Rig, RigCamera

_PLACES = "", "videos", "frames", "images", "ims"


def read_posed(path: Path, notes: list[str]) -> Rig:
    model = read_reconstruction(path, notes)
    listing = cache(reels_in)
    cameras: dict[Path, PosedPhoto] = {}
    missing = []
    for photo in sorted(model.photos, key=lambda photo: photo.name):
        folders = [model.root / place for place in _PLACES] + list(photo.path.parents[:3])
        found = ((n, listing(f)[n]) for n in _names(photo) for f in folders if n in listing(f))
        name, reel = next(found, (None, None))
        if name is None or reel is None:
            missing.append(photo.name)
            continue
        mask = photo.mask_path or model.root / "masks" / f"{name}.png"
        own = replace(photo, name=name, path=reel, mask_path=mask if mask.is_file() else None)
        first = cameras.setdefault(reel, own)
        if not np.allclose(first.world_to_camera, photo.world_to_camera, atol=1e-3):
            raise InputError(
                model.source,
                f"gives the frames of {reel} more than one pose, as in {photo.name}.",
                "The cameras must stand still. For one moving camera, use train-scene.",
            )
    if not cameras:
        example = _names(model.photos[0])[0] if model.photos else "cam00"
        raise InputError(
            model.source,
            "none of its images has a video or a folder of frames.",
            f"Put each camera's in {model.root}, named like {example}.mp4 or {example}/."
            " For photos of a still scene, use train-scene.",
        )
    if missing:
        notes.append(f"No video or folder of frames was found for {name_list(missing)}.")
    rig = [RigCamera(photo) for photo in cameras.values()]
    # A camera that is listed for several frames needs only one good record.
    posed = {photo.name for photo in cameras.values()}
    bad = [one for one in model.bad if posed.isdisjoint(PurePosixPath(one.name).parts)]
    return Rig(model.source, rig, model.points, bad)


def _names(photo: PosedPhoto) -> list[str]:
    """What its camera may be called, likeliest first."""
    listed = PurePosixPath(photo.name.replace("\\", "/"))
    folders = photo.path.parts[-3:-1] if photo.path.parent.name == "images" else ()
    names = (
        listed.stem,
        listed.name,
        *listed.parts[-2::-1],
        listed.stem.rpartition("_")[0],
        *folders,
    )
    return [name for name in names if name and name not in (*_PLACES, "..", "/")]

"""Whether poses belong to photos as they are stored or as they are shown, where no size tells.

A half turn or a mirror keeps a photo's shape, and so does any turn of a square one. COLMAP solves
the stored pixels, and tools that read photos through OpenCV solve the upright ones.
"""

from collections.abc import Sequence
from dataclasses import replace

from .consistency.colors import CLEARLY_BETTER, STANDS_OUT, agreement, sample_of
from .consistency.thumbnails import SAMPLED_PHOTOS, evenly, thumbnails_of
from .fit import FittedPhoto, other_way_up
from .photos import SIDEWAYS, UPRIGHT
from .reconstruction import Points


def with_orientations(photos: Sequence[FittedPhoto], points: Points) -> list[FittedPhoto]:
    """Turns the photos whose orientation is open, if the seeds or the other photos call for it."""
    # Decoders show HEIC and TIFF upright, and the rest as stored, so each kind is judged by itself.
    turned: dict[FittedPhoto, FittedPhoto] = {}
    for is_shown in False, True:
        tagged = [one for one in photos if _tag(one, is_shown) in UPRIGHT]
        telling = [one for one in tagged if _shape_tells(one, is_shown)]
        others = {one: _turned(one) for one in tagged if not _shape_tells(one, is_shown)}
        verdict = _fit_better(others, points)
        if verdict is None:
            verdict = 2 * sum(one.turn is not None for one in telling) > len(telling)
        turned |= others if verdict else {}
    return [turned.get(photo, photo) for photo in photos]


def is_open(photo: FittedPhoto) -> bool:
    """Whether it has a tag that its decoder leaves to us, and that its size cannot confirm."""
    return _tag(photo, False) in UPRIGHT and not _shape_tells(photo, False)


def _tag(photo: FittedPhoto, is_shown: bool) -> int:
    return photo.header.applied if is_shown else photo.header.orientation


def _shape_tells(photo: FittedPhoto, is_shown: bool) -> bool:
    return _tag(photo, is_shown) in SIDEWAYS and photo.lens.width != photo.lens.height


def _turned(photo: FittedPhoto) -> FittedPhoto:
    turn, orientation = other_way_up(photo.header)
    return replace(
        photo, lens=replace(photo.lens, flipped=True), turn=turn, orientation=orientation
    )


def _fit_better(others: dict[FittedPhoto, FittedPhoto], points: Points) -> bool | None:
    """Whether the seeds have the colours of the values rather than the keys. None if unclear."""
    if not (others and points):
        return None
    sample = sample_of(points.finite())
    kept, turned = (_agreement([*photos], sample) for photos in (others, others.values()))
    is_clear = max(kept, turned) >= max(STANDS_OUT, CLEARLY_BETTER * min(kept, turned))
    return turned > kept if is_clear else None


def _agreement(photos: list[FittedPhoto], points: Points) -> float:
    thumbnails = thumbnails_of(photos)
    posed = (
        (thumbnails(i), photos[i].photo.world_to_camera)
        for i in evenly(len(photos), SAMPLED_PHOTOS)
    )
    return agreement(points, [(thumbnail, pose) for thumbnail, pose in posed if thumbnail])

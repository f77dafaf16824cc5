"""Each camera's frames, as image files or a video, and which frames were taken together."""

import re
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress, islice, pairwise
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...io.video_file import VIDEO_SUFFIXES, Video, open_video
from ..files import entries, name_list, photos_in
from ..images.decode import UnreadableImageError, decode_photo


@dataclass(frozen=True)
class MissingFrame:
    """Stands in for a frame that is absent or cannot be decoded."""

    reason: str  # names the file


Picture = np.ndarray | MissingFrame


@dataclass(frozen=True)
class ImageSequence:
    path: Path  # the folder
    files: dict[int, Path]  # by frame number
    fps = None

    @property
    def numbers(self) -> list[int]:
        return sorted(self.files)

    def file_of(self, number: int | None) -> Path:
        return self.files.get(-1 if number is None else number, self.path)

    def pictures(self, numbers: Sequence[int | None]) -> Generator[Picture]:
        for number in numbers:
            if number not in self.files:
                yield MissingFrame(f"{self.path} lacks it")
                continue
            try:
                yield decode_photo(self.files[number])
            except UnreadableImageError as error:
                yield MissingFrame(f"{self.files[number]} cannot be read: {error}")


@dataclass(frozen=True)
class VideoFile:
    path: Path
    video: Video
    fps: float
    numbers: list[int]

    def file_of(self, number: int | None) -> Path:
        return self.path

    def pictures(self, numbers: Sequence[int | None]) -> Generator[Picture]:
        """Decodes the frames with these numbers, which ascend. Any None comes last."""
        wanted, given = [number for number in numbers if number is not None], 0
        if wanted:  # in one pass, since ffmpeg decodes all that comes before a frame
            with closing(self.video.frames(span := range(wanted[0], wanted[-1] + 1))) as images:
                for number, image in zip(span, images, strict=False):
                    if number == wanted[given]:
                        given += 1
                        yield np.array(image)
        for _ in numbers[given:]:
            yield MissingFrame(f"{self.path} has ended")


FrameSource = ImageSequence | VideoFile


def open_source(path: Path, limit: int | None) -> FrameSource:
    """Opens a folder, or a video, which is decoded up to `limit` frames to count and check it."""
    return _open_sequence(path) if path.is_dir() else _open_video_file(path, limit)


def _open_sequence(folder: Path) -> ImageSequence:
    images = photos_in(folder)
    numbers = [[int(digits) for digits in re.findall(r"[0-9]+", image.stem)] for image in images]
    remedy = "Name each frame by its number, like 000012.jpg, and keep other pictures elsewhere."
    unnumbered = [image for image, found in zip(images, numbers, strict=True) if not found]
    if 2 * len(unnumbered) >= len(images):
        raise InputError(unnumbered[0], "has no frame number in its name.", remedy)
    # A stray picture, such as a cover, is no frame.
    images, numbers = [*compress(images, numbers)], [*filter(None, numbers)]
    # The last number that varies: in 0012_cam3.jpg the very last is the camera's.
    places = range(-1, -min(map(len, numbers)) - 1, -1)
    place = next((p for p in places if len({found[p] for found in numbers}) > 1), -1)
    files: dict[int, Path] = {}
    for image, found in zip(images, numbers, strict=True):
        if (other := files.setdefault(found[place], image)) != image:
            raise InputError(image, f"has the same frame number as {other.name}.", remedy)
    return ImageSequence(folder, files)


def _open_video_file(path: Path, limit: int | None) -> VideoFile:
    video = open_video(path)

    def count_to(most: int | None) -> int:
        with closing(video.previews(16)) as previews:
            return sum(1 for _ in islice(previews, most))

    count = count_to(limit)
    # Where a frame is dropped, all after it would be out of step with the other cameras.
    if video.complaints and (whole := count_to(None)) < video.frame_count:
        cause = f"is damaged: {whole} of its {video.frame_count} frames can be decoded"
        remedy = "Copy it from the camera again."
        raise InputError(path, f"{cause} ({video.complaints[0]}).", remedy)
    return VideoFile(path, video, video.fps, list(range(count)))


def find_sources(folder: Path) -> dict[str, Path]:
    """Returns the videos and folders of frames in a folder, by camera name, in name order.

    Frames may be in a camera's images/. A video takes precedence over a folder.
    """
    sources: dict[str, Path] = {}
    for path in entries(folder):
        if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
            sources[path.stem] = path
        elif frames := next(filter(photos_in, (path, path / "images")), None):
            sources.setdefault(path.name, frames)
    return dict(sorted(sources.items()))


def synchronise(numbers: Mapping[str, list[int]], notes: list[str]) -> dict[str, list[int | None]]:
    """Given each camera's ascending frame numbers, returns its number at each moment, or None.

    A moment is kept if more than half of the cameras have it.
    """
    if _share_numbers(list(numbers.values())):
        moments = {name: {number: number for number in own} for name, own in numbers.items()}
    else:
        notes.append("The cameras number their frames differently, so they are matched in order.")
        moments = {name: dict(enumerate(own)) for name, own in numbers.items()}
    counts = Counter(moment for own in moments.values() for moment in own)
    kept = sorted(moment for moment, count in counts.items() if 2 * count > len(numbers))
    lengths = {name: len(own) for name, own in numbers.items()}
    if odd := [f"{name} has {count}" for name, count in lengths.items() if count != len(kept)]:
        notes.append(
            f"The cameras differ in length. Most have {len(kept)} frames, which are used, but"
            f" {name_list(odd)}. Check that they start together."
        )
    strides = Counter(after - before for before, after in pairwise(kept))
    if len(strides) > 1:
        usual = min(strides, key=lambda stride: (-strides[stride], stride))
        jumps = [f"{a} to {b}" for a, b in pairwise(kept) if b - a >= 2 * usual]
        notes += [f"The frame numbers jump from {name_list(jumps)}."] * bool(jumps)
    return {name: [own.get(moment) for moment in kept] for name, own in moments.items()}


def _share_numbers(numbers: list[list[int]]) -> bool:
    """Returns whether a frame number means the same moment for all cameras."""
    if len({own[0] for own in numbers}) == 1:
        return True
    if len({(len(own), own[-1] - own[0]) for own in numbers}) == 1:  # alike, but for an offset
        return False
    longest = set(max(numbers, key=len))
    return all(2 * len(longest.intersection(own)) > len(own) for own in numbers)

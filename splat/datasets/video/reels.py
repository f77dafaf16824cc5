"""One camera's frames: image files, or a video."""

import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...io.video_file import Video, open_video
from ..files import photos_in
from ..photos import UnreadableImageError, decode_photo


@dataclass(frozen=True)
class Lost:
    reason: str  # names the file


Picture = np.ndarray | Lost


@dataclass(frozen=True)
class ImageReel:
    path: Path  # the folder
    files: dict[int, Path]  # by frame number
    fps = None

    @property
    def numbers(self) -> list[int]:
        return sorted(self.files)

    def source(self, number: int | None) -> Path:
        return self.files.get(-1 if number is None else number, self.path)

    def pictures(self, numbers: Sequence[int | None]) -> Generator[Picture]:
        for number in numbers:
            if number not in self.files:
                yield Lost(f"{self.path} lacks it")
                continue
            try:
                yield decode_photo(self.files[number])
            except UnreadableImageError as error:
                yield Lost(f"{self.files[number]} cannot be read: {error}")


@dataclass(frozen=True)
class VideoReel:
    path: Path
    video: Video
    count: int

    @property
    def fps(self) -> float:
        return self.video.fps

    @property
    def numbers(self) -> list[int]:
        return list(range(self.count))

    def source(self, number: int | None) -> Path:
        return self.path

    def pictures(self, numbers: Sequence[int | None]) -> Generator[Picture]:
        """`numbers` ascend, and any None comes last."""
        wanted, given = [number for number in numbers if number is not None], 0
        if wanted:  # in one pass, since ffmpeg decodes all that comes before a frame
            with closing(self.video.frames(span := range(wanted[0], wanted[-1] + 1))) as images:
                for number, image in zip(span, images, strict=False):
                    if number == wanted[given]:
                        given += 1
                        yield np.array(image)
        for _ in numbers[given:]:
            yield Lost(f"{self.path} has ended")


Reel = ImageReel | VideoReel


def open_reel(path: Path, limit: int | None) -> Reel:
    """A folder or a video. A video is read through, or to `limit` frames, to count and check it."""
    return _folder_reel(path) if path.is_dir() else _video_reel(path, limit)


def _folder_reel(folder: Path) -> ImageReel:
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
    return ImageReel(folder, files)


def _video_reel(path: Path, limit: int | None) -> VideoReel:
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
    return VideoReel(path, video, count)

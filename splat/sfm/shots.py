"""From footage to shots: the capture's own images, and small working copies for the solver."""

import math
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..datasets.files import name_list
from ..datasets.images.decode import UnreadableImageError, decode_mask, decode_photo, read_header
from ..io.video_file import Video, open_video
from ..notes import Note
from .job import Optics, Shot, copy_size
from .optics import read_optics
from .process import Report
from .selection import LOOK_SIDE, MOST, Look, pick_frames, pick_photos
from .unposed import Unposed

# Pixels in a working copy. Many shots overlap more, and so need fewer features each.
PIXELS_OF_FEW, PIXELS_OF_MANY, MANY = 2_000_000, 800_000, 60
MAX_ENLARGEMENT = 2.0  # SIFT finds the finest features only in an enlarged photo
FRAMES_PER_SECOND = 2  # that a long video may keep, past the usual limit,
MOST_OF_LONG = 1000  # up to this, which still fits ffmpeg's command line on Windows
JPEG = {"format": "JPEG", "quality": 95, "subsampling": 0}
MAX_READERS = 4  # each holds a whole photo


@dataclass(frozen=True)
class ShotMaker:
    capture: Path  # gets images/ and masks/
    copies: Path
    threads: int
    report: Report
    notes: list[Note]

    def shots(self, unposed: Unposed) -> list[Shot]:
        self.copies.mkdir()
        return self._of_videos(unposed) if unposed.is_video else self._of_photos(unposed)

    def _of_photos(self, unposed: Unposed) -> list[Shot]:
        names, shots, looks, damaged = list(unposed.files), [], [], []
        pool = ThreadPoolExecutor(min(self.threads, MAX_READERS))
        try:
            futures = [pool.submit(self._read, unposed, *entry) for entry in enumerate(names)]
            for done, (name, future) in enumerate(zip(names, futures, strict=True), start=1):
                try:
                    shot, look = future.result()
                    shots.append(shot)
                    looks.append(look)
                except UnreadableImageError as error:
                    damaged.append(f"{name} ({error})")
                self.report("Reading photos", done, len(names))
        finally:
            pool.shutdown(cancel_futures=True)
        choice = pick_photos(looks)
        for left_out, why, remedy in (
            (damaged, "cannot be read", "Copy them from the camera again."),
            ([shots[i].name for i in choice.blurred], "are badly blurred", "Take them again."),
            ([shots[i].name for i in choice.repeats], "repeat a neighbour", ""),
        ):
            if left_out:
                count = f"{len(left_out)} of {len(names)} photos"
                fact = f"{count} {why} and were skipped: {name_list(left_out)}."
                self.notes.append(Note(fact, remedy))
        picked = [shots[index] for index in choice.picked]
        for index in *choice.blurred, *choice.repeats:
            (self.capture / "images" / shots[index].name).unlink(missing_ok=True)
        for shot in picked:
            if not (kept := self.capture / "images" / shot.name).exists():  # or it was turned
                _keep(unposed.files[shot.name], kept)
            if mask := unposed.masks.get(shot.name):
                _keep(mask, self.capture / "masks" / f"{shot.name}.png")
        return picked

    def _read(self, unposed: Unposed, index: int, name: str) -> tuple[Shot, Look]:
        optics, turn = read_optics(unposed.files[name])
        image = Image.fromarray(decode_photo(unposed.files[name], turn)[..., :3])
        mask_path = unposed.masks.get(name)
        if turn is None and not mask_path:
            image = self._upright(image, unposed.files[name], name)
        grey = image.convert("L")
        grey.thumbnail((LOOK_SIDE, LOOK_SIDE), Image.Resampling.BOX)
        if mask_path:  # what it hides must not decide the poses
            mask = _fitted_mask(mask_path, image, turn)
            image = Image.composite(image, Image.new("RGB", image.size), mask)
        return self._copy(image, name, optics, index, len(unposed.files)), Look.of(grey)

    def _upright(self, image: Image.Image, path: Path, name: str) -> Image.Image:
        """The loader heeds only a tag that changes the shape, so other JPEGs get a turned copy."""
        orientation = read_header(path).orientation
        if orientation not in range(2, 9) or path.suffix.lower() not in (".jpg", ".jpeg"):
            return image
        image.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
        (self.capture / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(self.capture / "images" / name, **JPEG)
        return image

    def _of_videos(self, unposed: Unposed) -> list[Shot]:
        videos = {name: open_video(path) for name, path in unposed.files.items()}
        picks = {name: self._pick(name, video) for name, video in videos.items()}
        total, shots = sum(map(len, picks.values())), []
        for name, video in videos.items():
            optics = Optics(video.width, video.height, maker=name)
            folder = f"{name}/" if len(videos) > 1 else ""
            (self.capture / "images" / folder).mkdir(parents=True, exist_ok=True)
            with closing(video.frames(picks[name])) as frames:
                for number, frame in zip(picks[name], frames, strict=False):
                    frame_name = f"{folder}frame_{number:06}.jpg"
                    frame.save(self.capture / "images" / frame_name, **JPEG)
                    shots.append(self._copy(frame, frame_name, optics, len(shots), total))
                    self.report("Saving frames", len(shots), total)
        return shots

    def _pick(self, name: str, video: Video) -> list[int]:
        looks: list[Look] = []
        with closing(video.previews(LOOK_SIDE)) as previews:
            for preview in previews:
                looks.append(Look.of(preview))
                self.report("Reading the video", len(looks), max(video.frame_count, len(looks) + 1))
        self.report("Reading the video", len(looks), len(looks))
        choice = pick_frames(looks, most_frames(len(looks) / video.fps))
        picked = f"Picked {len(choice.picked)} sharp, well-spread frames of {len(looks)}"
        self.notes.append(Note(f"{picked} from {name} ({video.describe()})."))
        if choice.blurred:
            times = name_list([f"{number / video.fps:.1f} s" for number in choice.blurred])
            cause = f"{name} is too blurred to use at {times}."
            self.notes.append(Note(cause, "Move more slowly, or film in brighter light."))
        if video.complaints:
            cause = f"{name} is damaged ({video.complaints[0]}), and may be used only in part."
            self.notes.append(Note(cause, "Copy it from the camera again."))
        return choice.picked

    def _copy(self, image: Image.Image, name: str, optics: Optics, index: int, count: int) -> Shot:
        shot = Shot(name, optics, f"{index:06}.jpg", copy_scale(optics, count))
        size = copy_size(optics, shot.scale)
        box = 0, 0, *np.minimum(np.divide(size, shot.scale), image.size).tolist()
        copy = image.resize(size, Image.Resampling.LANCZOS, box, reducing_gap=2)
        copy.save(self.copies / shot.copy, **JPEG)
        return shot


def copy_scale(optics: Optics, shots: int) -> float:
    pixels = PIXELS_OF_MANY if shots > MANY else PIXELS_OF_FEW
    return min(math.sqrt(pixels / (optics.width * optics.height)), MAX_ENLARGEMENT)


def most_frames(seconds: float) -> int:
    return min(max(MOST, round(FRAMES_PER_SECOND * seconds)), MOST_OF_LONG)


def _fitted_mask(path: Path, photo: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    try:
        mask = Image.fromarray(decode_mask(path))
    except UnreadableImageError as error:
        raise UnreadableImageError(f"its mask: {error}") from error
    if turn is not None and (mask.width > mask.height) != (photo.width > photo.height):
        mask = mask.transpose(turn)
    return mask.resize(photo.size, Image.Resampling.BILINEAR)


def _keep(source: Path, target: Path) -> None:
    """A copy, since editing a hard link would change the original too. It is as private as that."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    with suppress(OSError):  # some file systems have no modes
        target.chmod(stat.S_IMODE(source.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR)

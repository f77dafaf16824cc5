"""Reading a video's frames through ffmpeg: upright, with square pixels, and in sRGB."""

import re
import subprocess
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import imageio_ffmpeg
from PIL import Image

from ..errors import InputError

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts"),
    *(".mpg", ".mpeg", ".3gp", ".wmv", ".flv", ".mxf"),
)
_REMEDY = "Copy it from the camera again, or export it as an H.264 MP4."


_HDR = {"smpte2084": "PQ", "arib-std-b67": "HLG"}
_WIDE_PRIMARIES = {"bt2020": "BT.2020", "smpte432": "Display P3", "smpte431": "DCI-P3"}
_UNTAGGED = "unknown", "reserved"
_STANDARD_DEFINITION = 576, 1024  # the most that its shorter and its longer side have
_SRGB = "iec61966-2-1"
# The pixel format's brackets hold the matrix, primaries and transfer, or one name for all three.
_TAGS = re.compile(r"[(,] ?(?:([\w-]+)/([\w-]+)/([\w-]+)|(bt709|bt470bg|smpte170m|smpte240m))[,)]")
# HDR's reference white of 203 nits (ITU-R BT.2408) becomes 1. Up to half of that stays linear, and
# the rest, to 1000 nits, rolls off. The curve is fixed, so a surface keeps its colour throughout.
# Without agamma=0, zscale takes a short cut through HLG that oversaturates.
_TO_LINEAR = "zscale=tin={}:pin={}:t=linear:npl=203:agamma=0,format=gbrpf32le,zscale=p=bt709"
_TONE_MAP = "tonemap=mobius:param=0.5:peak=4.93:desat=0"


@dataclass(frozen=True)
class VideoColor:
    """A video's colour tags, in ffmpeg's names, and the filters that convert it to sRGB. ffmpeg
    applies a tagged matrix and range by itself."""

    matrix: str | None  # to assume, if none is tagged
    primaries: str
    transfer: str

    @staticmethod
    def of(stream: str, size: tuple[int, int], by_ffmpeg: bool) -> "VideoColor":
        """`stream` is the line in which ffmpeg describes it."""
        tags = _TAGS.search(stream)
        matrix, primaries, transfer = (tags and (tags[4] or tags[n]) for n in (1, 2, 3))
        if not primaries or primaries in _UNTAGGED:
            primaries = "bt2020" if transfer in _HDR else "bt709"
        assumed = None
        if (not matrix or matrix in _UNTAGGED) and re.search(r", (yuv|uyvy|yuyv|nv)", stream):
            # Cameras and players take HD for BT.709. ffmpeg encodes RGB by BT.601 at any size.
            is_hd = min(size) > _STANDARD_DEFINITION[0] or max(size) > _STANDARD_DEFINITION[1]
            assumed = "bt709" if is_hd and not by_ffmpeg else "smpte170m"
            assumed = "bt2020nc" if primaries == "bt2020" else assumed
        # Ordinary video is shown on the screens that photos are, so its curve counts as theirs.
        return VideoColor(assumed, primaries, transfer if transfer in _HDR else _SRGB)

    def filters(self) -> list[str]:
        filters = [f"setparams=colorspace={self.matrix}"] if self.matrix else []
        if self.transfer in _HDR or self.primaries in _WIDE_PRIMARIES:
            filters.append(_TO_LINEAR.format(self.transfer, self.primaries))
            filters += [_TONE_MAP] * (self.transfer in _HDR)
            filters.append(f"zscale=t={_SRGB}:agamma=0,format=gbrp")
        return filters


@dataclass(frozen=True)
class Video:
    path: Path
    width: int  # of an upright frame with square pixels
    height: int
    seconds: float  # 0 if the file does not say
    fps: float
    color: VideoColor
    turned: bool
    interlaced: bool
    complaints: list[str] = field(default_factory=list)  # ffmpeg's, on damage that it got past

    @property
    def frame_count(self) -> int:
        """The count of frames, estimated from the duration."""
        return round(self.seconds * self.fps)

    def describe(self) -> str:
        facts = [f"{self.width}x{self.height}", f"{self.seconds:.1f} s at {self.fps:g} fps"]
        facts += ["turned upright"] * self.turned + ["deinterlaced"] * self.interlaced
        if curve := _HDR.get(self.color.transfer):
            facts.append(f"{curve} HDR, tone-mapped")
        elif gamut := _WIDE_PRIMARIES.get(self.color.primaries):
            facts.append(f"converted from {gamut}")
        return ", ".join(facts)

    def previews(self, side: int) -> Generator[Image.Image]:
        """Yields every frame in grey, at most `side` pixels a side."""
        scale = min(side / max(self.width, self.height), 1)
        size = max(round(self.width * scale), 1), max(round(self.height * scale), 1)
        return self._decode([f"scale={size[0]}:{size[1]}:flags=area"], "L", size)

    def frames(self, numbers: Sequence[int]) -> Generator[Image.Image]:
        """Yields the frames with these numbers, which must ascend, in colour."""
        filters = [f"select='{_is_one_of(numbers)}'", *self.color.filters()]
        filters.append(f"scale={self.width}:{self.height}:flags=accurate_rnd+full_chroma_int")
        return self._decode(filters, "RGB", (self.width, self.height))

    def _decode(
        self, filters: list[str], mode: str, size: tuple[int, int]
    ) -> Generator[Image.Image]:
        filters = ["bwdif=mode=send_frame"] * self.interlaced + filters
        command = [*_reading(self.path), "-loglevel", "error", "-map", "0:V:0"]
        command += ["-vf", ",".join(filters), "-fps_mode", "passthrough", "-f", "rawvideo"]
        command += ["-pix_fmt", "gray" if mode == "L" else "rgb24", "-"]
        length, count = size[0] * size[1] * len(mode), 0
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
        ):
            try:
                while process.stdout and len(pixels := process.stdout.read(length)) == length:
                    count += 1
                    yield Image.frombytes(mode, size, pixels)
            finally:
                process.kill()
                log.seek(0)
                if complaint := _first_complaint(log.read(4096)):
                    self.complaints.append(complaint)
        if not count:
            raise InputError(self.path, f"no frame can be decoded: {complaint}.", _REMEDY)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def open_video(path: Path) -> Video:
    """Describes a video from its header, without decoding it."""
    said = subprocess.run(_reading(path), capture_output=True, check=False).stderr
    text = said.decode(errors="replace")
    streams = re.split(r"^  Stream #", text, flags=re.MULTILINE)[1:]
    pictures = (s for s in streams if re.match(r"\S+ Video: (?!.*\(attached pic\))", s))
    stream = next(pictures, "")
    line = stream.partition("\n")[0]
    if not (size := re.search(r", ([1-9]\d*)x([1-9]\d*)", line)):
        cause = "it has no picture" if streams else _first_complaint(said)
        raise InputError(path, f"cannot be read as a video: {cause}.", _REMEDY)
    width, height = int(size[1]), int(size[2])
    if shapes := re.findall(r"SAR ([1-9]\d*):([1-9]\d*)", line):
        width = max(round(width * int(shapes[-1][0]) / int(shapes[-1][1])), 1)
    rotation = re.search(r"rotation of (-?[\d.]+) degrees", stream)
    degrees = round(float(rotation[1])) % 360 if rotation else 0
    if degrees % 180 == 90:
        width, height = height, width
    time = re.search(r"^  Duration: (\d+):(\d+):([\d.]+)", text, re.MULTILINE)
    seconds = 3600 * int(time[1]) + 60 * int(time[2]) + float(time[3]) if time else 0.0
    rate = re.search(r"([\d.]+) (fps|tbr)", line)
    by_ffmpeg = bool(re.search(r"(?im)^ +encoder *: *Lav[fc]", text))
    color = VideoColor.of(line, (int(size[1]), int(size[2])), by_ffmpeg)
    interlaced = bool(re.search(r"(top|bottom)( coded)? first", line))
    fps = float(rate[1]) if rate else 30.0
    return Video(path, width, height, seconds, fps, color, degrees != 0, interlaced)


def _reading(path: Path) -> list[str]:
    try:
        ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
    except RuntimeError as error:
        remedy = "Install ffmpeg, or give a folder of its frames."
        raise InputError(path, "no ffmpeg was found to read it.", remedy) from error
    # A playlist under a video's name must not reach the network.
    return [ffmpeg, "-hide_banner", "-nostdin", "-protocol_whitelist", "file", "-i", f"file:{path}"]


def _is_one_of(numbers: Sequence[int]) -> str:
    """Returns an ffmpeg expression that selects these frames. It is a binary search, because
    ffmpeg limits how deep an expression may nest."""
    if len(numbers) == 1:
        return f"eq(n,{numbers[0]})"
    if numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"between(n,{numbers[0]},{numbers[-1]})"
    half = len(numbers) // 2
    return f"if(lt(n,{numbers[half]}),{_is_one_of(numbers[:half])},{_is_one_of(numbers[half:])})"


def _first_complaint(log: bytes) -> str:
    line = log.decode(errors="replace").strip().partition("\n")[0]
    return re.sub(r"^(\[.*?\] *)+", "", line).strip().rstrip(".")

"""What a video's tags say of its colours, and the ffmpeg filters that make them sRGB."""

import re
from dataclasses import dataclass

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
    """In ffmpeg's names. It applies a tagged matrix and range by itself."""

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

    def facts(self) -> list[str]:
        if self.transfer in _HDR:
            return [f"{_HDR[self.transfer]} HDR, tone-mapped"]
        if self.primaries in _WIDE_PRIMARIES:
            return [f"converted from {_WIDE_PRIMARIES[self.primaries]}"]
        return []

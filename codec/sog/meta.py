"""What meta.json holds, in versions 1 to 3."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from ..refusals import parse_json, too_new

NAME = "meta.json"
PALETTE_COLUMNS = 64  # entries in a row of the palette's image
QUAT_TAG = 252  # plus the index of the largest component, in the alpha channel
_NEWEST = 3

Count = Annotated[int, Meta(ge=0)]


class Attribute(Struct, omit_defaults=True):
    files: Annotated[list[str], Meta(min_length=1)]
    mins: float | list[float] | None = None
    maxs: float | list[float] | None = None
    # JavaScript writes an infinity or a NaN as null.
    codebook: Annotated[list[float | None], Meta(max_length=256)] | None = None
    count: Count | None = None
    bands: Annotated[int, Meta(ge=0, le=4)] | None = None
    shape: Annotated[list[Count], Meta(min_length=1)] | None = None  # version 1


class Description(Struct, omit_defaults=True, kw_only=True):
    version: Annotated[int, Meta(ge=1)] = 1
    asset: Any = None
    count: Count | None = None
    means: Attribute
    scales: Attribute
    quats: Attribute
    base: Attribute = field(name="sh0")
    higher: Attribute | None = field(name="shN", default=None)
    model: str | None = None
    antialias: bool = False
    comments: Any = None


class _Versioned(Struct):
    version: int = 1


def parse(path: Path, text: bytes) -> Description:
    # A newer version may have another shape, and is not damaged for that.
    if (version := parse_json(path, text, _Versioned).version) > _NEWEST:
        raise too_new(path, "SOG", version, _NEWEST)
    return parse_json(path, text, Description)

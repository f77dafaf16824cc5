"""`decode-video`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ... import codec
from ...splat.notes import amount
from ..console.progress import Meter
from ..flags.common import parse_frames
from .encode_video import CodecBackend, print_speed
from .importing import prepare_process


def decode_video(
    source: Annotated[Path, Argument(metavar="FILE", help="A .tsvideo.")],
    *,
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="The folder for the frames.")
    ],
    frames: Annotated[
        str | None, Option(metavar="A:B", help="From frame A, up to but not including B.")
    ] = None,
    backend: CodecBackend = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace frames in DIR.")] = False,
) -> None:
    """Write a video's frames as frame_00000.ply and so on."""
    flags: dict[str, Any] = locals() | {"frames": None if frames is None else parse_frames(frames)}
    prepare_process()
    with Meter() as meter:
        done = codec.decode_video(**flags, on_progress=meter.count)
    print(f"{output}: {done.frames:,} of {amount(done.length, 'frame')}, at {done.fps:g} a second")
    print_speed(done, "Decoded", "writing")

"""`encode-video`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ... import codec
from ...splat.errors import path_argument
from ...splat.notes import amount
from ..console.progress import Meter
from ..flags.common import Up, parse_up
from .importing import given, prepare_process

if TYPE_CHECKING:
    from ...codec.video.folders import CodingSummary

CodecBackend = Annotated[str, Option(metavar="NAME", help="auto, cpu or cuda.")]


def encode_video(
    source: Annotated[
        Path,
        Argument(metavar="FRAMES", help="A folder of numbered scenes, or a train-video run."),
    ],
    *,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.tsvideo", help="The video to write.")
    ],
    quality: Annotated[
        float | None,
        Option(metavar="Q", help="From 0, small, to 100, nearly lossless.  [default: 50]"),
    ] = None,
    fps: Annotated[
        float | None, Option(metavar="F", help="Frames a second.  [default: the run's, or 30]")
    ] = None,
    key_interval: Annotated[
        int | None,
        Option(metavar="N", help="Code every Nth frame alone, for seeking.  [default: 30]"),
    ] = None,
    up: Up = None,
    backend: CodecBackend = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the video.")] = False,
) -> None:
    """Compress a scene for each frame into one video."""
    flags = given(**locals() | {"up": parse_up(up)})
    prepare_process()
    with Meter() as meter:
        done = codec.encode_video(**flags, on_progress=meter.count)
    size, keys = path_argument("output", output).stat().st_size, done.key_frames
    kinds = f"{keys:,} coded alone and {done.frames - keys:,} predicted"
    print(f"{output}: {amount(done.frames, 'frame')}, {kinds}")
    each = f", {size / done.gaussians:.2f} a Gaussian a frame" if done.gaussians else ""
    rate = f"{8e-6 * size * done.fps / done.frames:.2f} Mbit/s at {done.fps:g} frames a second"
    print(f"{size:,} bytes{each}: {rate}")
    print_speed(done, "Encoded", "reading")


def print_speed(done: "CodingSummary", coded: str, handling: str) -> None:
    rate = done.frames / done.seconds["coding"]
    where = "CPU" if done.device.type == "cpu" else "GPU"
    files = f"{handling} the scene files took {done.seconds['files']:.1f} s more"
    print(f"{coded} {rate:,.1f} frames a second on the {where}; {files}")

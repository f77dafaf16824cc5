"""One run of `encode-video` or of `decode-video`."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from typer import Exit

from ...codec import VideoReader, VideoWriter, read_scene
from ...codec.video.devices import video_backend_named
from ...codec.video.frame_files import frame_files, frame_stem
from ...codec.video.quantisation import DEFAULT_QUALITY
from ...codec.video.reader import LOST_REMEDY, describe_lost
from ...codec.video.records import DEFAULT_FPS
from ...codec.video.writer import DEFAULT_KEY_INTERVAL
from ...splat.backends.registry import refusing_unavailable
from ...splat.errors import InputError
from ...splat.io.atomic import clear_abandoned
from ...splat.io.memory import memory_errors
from ...splat.io.staging import check_target, claimed_file, staged
from ...splat.rendering.framing import frame_scene
from ..commands.encode_video import EncodeOptions
from ..console.interruption import deferred_interruption
from ..console.progress import Meter, amount, say
from ..flags.frame_range import frames_within
from ..system import check_environment
from .scene_writers import SceneWriters


class _Clocks:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - began


def run_encoding(folder: Path, target: Path, options: EncodeOptions) -> None:
    if target.suffix.lower() != ".tsvideo":
        remedy = "Give -o a name that ends in .tsvideo. For an MP4, use render-scene."
        raise InputError(target, "it is not named as a splat video.", remedy)
    files, device, clocks = frame_files(folder), _device(options.backend), _Clocks()
    for note in files.notes:
        say(f"note: {folder}: {note}")
    fps = files.fps or DEFAULT_FPS if options.fps is None else options.fps
    quality = DEFAULT_QUALITY if options.quality is None else options.quality
    interval = DEFAULT_KEY_INTERVAL if options.key_interval is None else options.key_interval
    frames, gaussians = len(files.paths), 0
    with (
        claimed_file(target, options.overwrite, "-o"),
        memory_errors(),
        deferred_interruption() as interrupted,
        VideoWriter(target, fps, quality, key_interval=interval, device=device) as writer,
        Meter("Encoding") as meter,
    ):
        for done, path in enumerate(files.paths, 1):
            with clocks.timing("reading"):
                frame = read_scene(path)
            if options.up and not gaussians:
                frame = replace(frame, up=options.up, home=frame_scene(frame, up=options.up).home)
            with clocks.timing("coding"):
                writer.write(frame)
            gaussians += len(frame)
            meter.count(done, frames)
            if interrupted.is_set():
                say(f"Stopped. {target} was not written.")
                raise Exit(1)
        check_target(target, options.overwrite, "-o")  # another program may have written
    size, keys = target.stat().st_size, writer.key_frames
    each = f", {size / gaussians:.2f} a Gaussian a frame" if gaussians else ""
    kinds = f"{keys:,} coded alone and {frames - keys:,} predicted"
    print(f"{target}: {amount(frames, 'frame')}, {kinds}")
    print(
        f"{size:,} bytes{each}: {8e-6 * size * fps / frames:.2f} Mbit/s at {fps:g} frames a second"
    )
    print(_speed("Encoded", frames, device, clocks, "reading"))


def run_decoding(file: Path, folder: Path, wanted: slice, backend: str, overwrite: bool) -> None:
    device, clocks, done = _device(backend), _Clocks(), 0
    lost: list[range] = []
    with memory_errors(), VideoReader(file, device) as reader:
        chosen = frames_within(wanted, len(reader), file)
        _check_folder(folder, chosen, overwrite)
        frames = reader.numbered(chosen.start, chosen.stop, lost)
        with (
            deferred_interruption() as interrupted,
            staged(folder, [_frame_name(chosen.start)], overwrite) as stage,
            SceneWriters() as writers,
            Meter("Decoding") as meter,
        ):
            while True:
                with clocks.timing("coding"):
                    number, frame = next(frames, (0, None))
                if frame is None:
                    break
                if interrupted.is_set():
                    say("Stopped. Nothing was written.")
                    raise Exit(1)
                with clocks.timing("writing"):
                    writers.write(stage / _frame_name(number), frame)
                done += 1
                meter.count(number + 1 - chosen.start, len(chosen))
            with clocks.timing("writing"):
                writers.wait()
    if done:
        print(f"{folder}: {done:,} of {amount(len(reader), 'frame')}, at {reader.fps:g} a second")
        print(_speed("Decoded", done, device, clocks, "writing"))
    if lost:
        kept = f" The {done:,} intact ones are in {folder}." if done else ""
        stale = (path for run in lost for path in _frames_in(folder, run))
        kept += " Older files remain under lost numbers." * any(stale)
        raise InputError(file, describe_lost(lost) + kept, LOST_REMEDY)


def _device(backend: str) -> torch.device:
    check_environment()
    torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
    if backend not in ("auto", "cpu", "cuda"):
        raise InputError("--backend", f"{backend!r} codes no video.", "Choose auto, cpu or cuda.")
    with refusing_unavailable():
        return video_backend_named(backend).device


def _frame_name(number: int) -> str:
    return f"{frame_stem(number)}.ply"


def _frames_in(folder: Path, numbers: range) -> list[Path]:
    found = (
        (path, path.stem.removeprefix("frame_")) for path in sorted(folder.glob("frame_*.ply"))
    )
    return [path for path, number in found if number.isdecimal() and int(number) in numbers]


def _check_folder(folder: Path, chosen: range, overwrite: bool) -> None:
    clear_abandoned(folder)  # a killed run may have been moving its frames in
    taken, present = _frames_in(folder, chosen), _frames_in(folder, range(2**32))
    if taken and not overwrite:
        remedy = "Choose another -o, or replace its frames with --overwrite."
        raise InputError(taken[0], "it exists already.", remedy)
    if others := len(present) - len(taken):
        say(f"note: {folder} holds {others:,} other frames, which stay as they are.")


def _speed(verb: str, frames: int, device: torch.device, clocks: _Clocks, files: str) -> str:
    rate, where = frames / clocks.seconds["coding"], "GPU" if device.type == "cuda" else "CPU"
    rest = f"{files} the scene files took {clocks.seconds[files]:.1f} s more"
    return f"{verb} {rate:,.1f} frames a second on the {where}; {rest}"

"""One run of `render-scene`: plan, draw, and put the files in place."""

import io
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby, repeat
from pathlib import Path
from threading import Event

import numpy as np
from PIL import Image
from typer import Exit

from ...codec.video.frame_files import frame_stem
from ...codec.video.reader import LOST_REMEDY, LostFrameError, describe_lost
from ...splat.errors import InputError
from ...splat.io.memory import memory_errors
from ...splat.io.staging import staged
from ...splat.rendering.renderer import Renderer
from ...viewer.pictures import depth_picture, depth_range, to_bytes
from ..commands.render_scene import RenderOptions
from ..console.interruption import deferred_interruption
from ..console.progress import Meter, say
from ..opening.scene import OpenedScene
from ..opening.video import OpenedVideo
from .mp4 import mp4_writer
from .shots import Medium, Shot, plan_shots

RANGE_VIEWS, RANGE_SIDE = 8, 128  # small views that settle one scale for all depth pictures
PNG_THREADS = 4  # compressing takes longer than drawing
PNG_LEVEL = 3


@dataclass(frozen=True)
class Drawn:
    shot: int
    color: np.ndarray  # [H, W, 3] uint8
    depth_colors: np.ndarray | None = None
    depth: np.ndarray | None = None  # [H, W] float32


def run_rendering(options: RenderOptions, opened: OpenedScene) -> None:
    output, medium = options.output, Medium.of(options.output)
    shots = plan_shots(options, opened, medium)
    folder = output if medium is Medium.FOLDER else output.parent
    groups = _file_names(shots, medium, options)
    names = [name for group in groups for name in group]
    _refuse_photos(opened, folder, names)
    count = len(shots)
    with (
        deferred_interruption() as interrupted,
        staged(folder, names, options.overwrite) as stage,
        memory_errors(),
    ):
        opened.announce_cameras()
        frames = _draw(opened, shots, options, interrupted)
        try:
            if medium is Medium.VIDEO:
                _write_videos(frames, [stage / name for name in names], options.fps)
            else:
                _write_pictures(frames, [[stage / name for name in group] for group in groups])
        except OSError:
            if not interrupted.is_set():  # the signal may have reached ffmpeg too
                raise
        if interrupted.is_set():
            say("Stopped. Nothing was written.")
            raise Exit(1)
        if isinstance(opened, OpenedVideo) and opened.clip.lost:
            _report_lost(opened, shots, medium)
            if medium is not Medium.VIDEO:
                count = sum((stage / group[0]).exists() for group in groups)
    following = folder / f"{frame_stem(len(shots))}.png"
    if medium is Medium.FOLDER and shots[0].stem == frame_stem(0) and following.exists():
        say(f"note: {following} and any later frames are left from before.")
    sizes = {f"{shot.camera.width}x{shot.camera.height}" for shot in shots}
    size = sizes.pop() if len(sizes) == 1 else "several sizes"
    print(f"{output}: {count:,} {'picture' if count == 1 else 'pictures'} of {size}")


def _file_names(shots: Sequence[Shot], medium: Medium, options: RenderOptions) -> list[list[str]]:
    """Of each shot, or of the video: its colour, and then its depth."""
    output = options.output
    depths = [".depth.mp4"] if medium is Medium.VIDEO else [".depth.png", ".depth.npy"]
    depths = depths if options.depth else []
    if medium is Medium.FOLDER:
        return [[shot.stem + ending for ending in (".png", *depths)] for shot in shots]
    return [[output.name, *(output.stem + ending for ending in depths)]]


def _refuse_photos(opened: OpenedScene, folder: Path, names: Sequence[str]) -> None:
    photos = {named.photo.resolve() for named in opened.cameras if named.photo}
    for name in names:
        if (folder / name).resolve() in photos:
            raise InputError(folder / name, "is one of the capture's photos.", "Choose another -o.")


def _report_lost(video: OpenedVideo, shots: Sequence[Shot], medium: Medium) -> None:
    numbers = sorted({shot.frame or 0 for shot in shots})
    first, end = numbers[0], numbers[-1] + 1
    runs = [range(max(run.start, first), min(run.stop, end)) for run in video.clip.lost]
    if not (runs := [run for run in runs if run]):
        return
    if sum(map(len, runs)) == len(numbers):
        raise LostFrameError(video.file, describe_lost(runs), LOST_REMEDY)
    held = "The last intact frame stands in." if medium is Medium.VIDEO else "No picture stands in."
    say(f"warning: {video.file}: {describe_lost(runs)} {held}")


def _renderers(opened: OpenedScene, shots: Sequence[Shot], hold: bool) -> Iterator[Renderer | None]:
    """Of each shot. A lost frame has none, unless a film must keep time through it."""
    if not isinstance(opened, OpenedVideo):
        yield from repeat(opened.renderer, len(shots))
        return
    clip, shown = opened.clip, None
    for number, same in groupby(shot.frame or 0 for shot in shots):
        if (renderer := clip.renderer(number)) or not hold:
            shown = renderer
        elif shown is None or number == shots[0].frame:
            shown = clip.nearest(number, backward=True)[1]
        yield from (shown for _ in same)


def _draw(
    opened: OpenedScene, shots: Sequence[Shot], options: RenderOptions, interrupted: Event
) -> Iterator[Drawn]:
    background = options.background or opened.renderer.scene.background
    scale = _depth_scale(opened, shots) if options.depth else None
    renderers = _renderers(opened, shots, hold=Medium.of(options.output) is Medium.VIDEO)
    with Meter("Rendering") as meter:
        for index, (shot, renderer) in enumerate(zip(shots, renderers, strict=True)):
            if interrupted.is_set():
                return
            if renderer:
                layers = renderer.draw(shot.camera, background=background, depth=options.depth)
                colors = depth_picture(layers, *scale, background) if scale else None
                depth = layers.depth.float().cpu().numpy() if scale else None
                yield Drawn(index, to_bytes(layers.color), colors, depth)
            meter.count(index + 1, len(shots))


def _depth_scale(opened: OpenedScene, shots: Sequence[Shot]) -> tuple[float, float]:
    some = shots[:: len(shots) // RANGE_VIEWS + 1]
    return depth_range(
        renderer.draw(shot.camera.resized(RANGE_SIDE, RANGE_SIDE), sh_degree=0, depth=True)
        for shot, renderer in zip(some, _renderers(opened, some, hold=True), strict=True)
        if renderer
    )


def _write_videos(frames: Iterator[Drawn], paths: Sequence[Path], fps: float) -> None:
    with ExitStack() as stack:
        writers = [stack.enter_context(mp4_writer(path, fps)) for path in paths]
        for drawn in frames:
            writers[0](drawn.color)
            if drawn.depth_colors is not None:
                writers[1](drawn.depth_colors)


def _write_pictures(frames: Iterator[Drawn], groups: Sequence[Sequence[Path]]) -> None:
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(PNG_THREADS) as pool:
        for drawn in frames:
            waiting.append(pool.submit(_save, drawn, groups[drawn.shot]))
            if len(waiting) > PNG_THREADS:
                waiting.popleft().result()
        for saving in waiting:
            saving.result()


def _save(drawn: Drawn, paths: Sequence[Path]) -> None:
    Image.fromarray(drawn.color).save(paths[0], "PNG", compress_level=PNG_LEVEL)
    if drawn.depth_colors is not None and drawn.depth is not None:
        Image.fromarray(drawn.depth_colors).save(paths[1], "PNG", compress_level=PNG_LEVEL)
        np.save(array := io.BytesIO(), drawn.depth)  # to a file, it hides why a write failed
        paths[2].write_bytes(array.getbuffer())

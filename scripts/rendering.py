"""One run of `render-scene`: plan, draw, and put the files in place."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np
from PIL import Image
from typer import Exit

from ..splat.errors import InputError
from ..splat.painter import Painter
from ..splat.training.memory import memory_errors
from ..viewer.pictures import depth_picture, depth_range, to_bytes
from .interruption import deferred_interruption
from .mp4 import mp4_writer
from .opened_scene import OpenedScene
from .progress import Meter, say
from .render_scene import RenderOptions
from .render_shots import Medium, Shot, frame_stem, plan_shots
from .staging import staged

RANGE_VIEWS, RANGE_SIDE = 8, 128  # small views that settle one scale for all depth pictures
PNG_THREADS = 4  # compressing takes longer than drawing
PNG_LEVEL = 3


@dataclass(frozen=True)
class Drawn:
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
    with (
        deferred_interruption() as interrupted,
        staged(folder, names, options.overwrite) as stage,
        memory_errors(),
    ):
        frames = _draw(opened.painter, shots, options, interrupted)
        try:
            if medium is Medium.VIDEO:
                _write_videos(frames, [stage / name for name in names], options.fps)
            else:
                _write_pictures(frames, [[stage / name for name in group] for group in groups])
        except OSError:
            if not interrupted.is_set():  # Ctrl-C reaches ffmpeg too
                raise
        if interrupted.is_set():
            say("Stopped. Nothing was written.")
            raise Exit(1)
    following = folder / f"{frame_stem(len(shots))}.png"
    if medium is Medium.FOLDER and shots[0].stem == frame_stem(0) and following.exists():
        say(f"note: {following} and any later frames are left from before.")
    sizes = {f"{shot.camera.width}x{shot.camera.height}" for shot in shots}
    size = sizes.pop() if len(sizes) == 1 else "several sizes"
    print(f"{output}: {len(shots):,} {'picture' if len(shots) == 1 else 'pictures'} of {size}")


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


def _draw(
    painter: Painter, shots: Sequence[Shot], options: RenderOptions, interrupted: Event
) -> Iterator[Drawn]:
    background = options.background or painter.scene.background
    scale = _depth_scale(painter, shots) if options.depth else None
    with Meter("Rendering") as meter:
        for done, shot in enumerate(shots, start=1):
            if interrupted.is_set():
                return
            layers = painter.draw(shot.camera, background=background, depth=options.depth)
            if scale:
                colors = depth_picture(layers, *scale, background)
                yield Drawn(to_bytes(layers.color), colors, layers.depth.float().cpu().numpy())
            else:
                yield Drawn(to_bytes(layers.color))
            meter.count(done, len(shots))


def _depth_scale(painter: Painter, shots: Sequence[Shot]) -> tuple[float, float]:
    cameras = [shot.camera for shot in shots[:: len(shots) // RANGE_VIEWS + 1]]
    small = (camera.resized(RANGE_SIDE, RANGE_SIDE) for camera in cameras)
    return depth_range(painter.draw(camera, sh_degree=0, depth=True) for camera in small)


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
        for index, drawn in enumerate(frames):
            waiting.append(pool.submit(_save, drawn, groups[index]))
            if len(waiting) > PNG_THREADS:
                waiting.popleft().result()
        for saving in waiting:
            saving.result()


def _save(drawn: Drawn, paths: Sequence[Path]) -> None:
    Image.fromarray(drawn.color).save(paths[0], "PNG", compress_level=PNG_LEVEL)
    if drawn.depth_colors is not None and drawn.depth is not None:
        Image.fromarray(drawn.depth_colors).save(paths[1], "PNG", compress_level=PNG_LEVEL)
        np.save(paths[2], drawn.depth)

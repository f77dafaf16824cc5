"""Any splat video as the .tsvideo that the player streams. It is never held in memory."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from ...codec import VideoWriter
from ...codec.tsplat.notes import notes_of
from ...codec.video import records
from ...codec.video.contents import DESCRIPTION_HEAD, Contents, read_contents
from ...splat.atomic import scratch_folder
from ...splat.errors import InputError
from ...splat.gaussians import Vector
from ...splat.viewing.framing import frame_scene
from ...viewer.clip import Frames
from ...viewer.player.site import VIDEO, Spliced
from ..console.progress import Meter
from ..opening.video import cameras_of, first_scene, frames_of
from .conversion import cameras_to_fit


@contextmanager
def shared_video(path: Path, cameras: Path | None, up: Vector | None) -> Iterator[Spliced]:
    """A .tsvideo keeps its frames, and its notes too unless it is given others."""
    with ExitStack() as stack:
        frames, coded = stack.enter_context(frames_of(path)), path
        scene = first_scene(path, frames)
        reframed = path.is_dir() or cameras is not None or up is not None
        named = cameras_of(path, cameras, scene).named if reframed else []
        if path.is_dir():
            coded = stack.enter_context(scratch_folder()) / VIDEO
            _encode(path, frames, coded)
        file = stack.enter_context(coded.open("rb"))
        size = os.fstat(file.fileno()).st_size
        contents = read_contents(coded, file, size)
        if not reframed and contents.notes is not None:
            yield Spliced(file, (range(size),))
            return
        framing = frame_scene(scene, cameras_to_fit(named), up)
        if up is not None:
            scene = replace(scene, up=up, home=framing.home)
        yield _with_notes(file, size, contents, notes_of(scene, framing))


def _encode(folder: Path, frames: Frames, path: Path) -> None:
    try:
        with VideoWriter(path, frames.fps) as writer, Meter("Encoding") as meter:
            for number, frame in frames.numbered():
                writer.write(frame)
                meter.count(number + 1, len(frames))
    except InputError as error:
        if error.source != path:
            raise
        raise InputError(folder, error.cause, error.remedy) from error  # not the temporary name


def _with_notes(file: BinaryIO, size: int, contents: Contents, notes: bytes) -> Spliced:
    """The frames' bytes, between new descriptions and an index that follows their move."""

    def record(kind: bytes, payload: bytes) -> bytes:
        records.write_record(written := io.BytesIO(), kind, contents.frames, 0, payload)
        return written.getvalue()

    def description(index: int) -> bytes:
        return record(records.DESCRIPTION, DESCRIPTION_HEAD.pack(contents.fps, index) + notes)

    keys = contents.keys.copy()
    first, last = keys["offset"][[0, -1]].tolist()
    after = (r.offset for r in records.records_from(file, last) if r.kind == records.INDEX)
    body = range(first, next(after, size))
    start = records.START.size + len(description(0))
    keys["offset"] = keys["offset"] - first + start
    described = description(start + len(body))
    head = records.START.pack(records.SIGNATURE, records.VERSION) + described
    return Spliced(file, (head, body, record(records.INDEX, keys.tobytes()) + described))

"""`view-scene --player` and `--publish`: any scene as a .tsplat, or any video as a
.tsvideo, with the page that plays it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ...codec import read_scene, tsplat, write_scene
from ...codec.formats import input_format, open_scene
from ...codec.tsplat.container import read_header
from ...splat.errors import InputError
from ...splat.gaussians import Vector
from ...splat.io.atomic import scratch_folder
from ...splat.io.memory import memory_errors
from ...splat.io.staging import staged
from ...viewer.player.site import (
    INDEX,
    SCENE,
    VIDEO,
    Content,
    is_player_page,
    pieces,
    played_by,
    site_files,
)
from ..console.progress import say
from ..opening.cameras import cameras_for
from ..opening.scene import file_of
from ..opening.video import is_video
from ..system import check_environment
from .conversion import cameras_to_fit
from .presentation import Presentation
from .shared_video import shared_video


@dataclass(frozen=True)
class Sharing:
    """Named after the flags. None means not given."""

    file: Path
    title: str
    cameras: Path | None = None
    up: Vector | None = None
    texture: str | None = None
    bytes_per_splat: float | None = None
    keep_coordinates: bool = False

    @contextmanager
    def files(self) -> Iterator[dict[str, Content]]:
        """A video is read from its file for as long as this lasts."""
        check_environment()
        torch.set_num_threads(1)  # its idle threads would spin on the cores that the kernels need
        if self._name() == SCENE:
            yield site_files(self.title, self.scene())
            return
        for flag, given in ("--texture", self.texture), ("--bytes-per-splat", self.bytes_per_splat):
            if given is not None:
                remedy = "Leave the flag out. A video's size is set by encode-video --quality."
                raise InputError(flag, "it is for a still scene.", remedy)
        with (
            memory_errors(),
            shared_video(self.file.expanduser(), self.cameras, self._presentation()) as video,
        ):
            yield site_files(self.title, video, VIDEO)

    def publish(self, folder: Path, overwrite: bool) -> None:
        page = folder / INDEX
        if os.path.isfile(page) and not is_player_page(page):  # noqa: PTH113 (never raises)
            remedy = f"Publish to a folder of its own, such as {folder / 'scene'}."
            raise InputError(page, "another page is here, and it is never replaced.", remedy)
        names = list(site_files("", b"", self._name()))
        earlier = [folder / name for name in played_by(page) if name not in names]
        staging = staged(folder, names, overwrite, "--publish DIR", lambda: earlier)
        with staging as stage:
            _refuse_foreign(folder, names)
            with self.files() as files:
                for name, content in files.items():
                    with (stage / name).open("wb") as file:
                        file.writelines(pieces(content))
        print(f"Published {page} ({sum(map(len, files.values())):,} bytes with its scene)")
        say("Put the folder on any static web host. Browsers do not run it from a disk.")

    def _name(self) -> str:
        return VIDEO if is_video(self.file.expanduser()) else SCENE

    def _presentation(self) -> Presentation:
        return Presentation(self.up, self.keep_coordinates)

    def scene(self) -> bytes:
        """A .tsplat keeps its chunks, unless it is to be coded in another way, or moved."""
        tsplat.check_options(self.texture, self.bytes_per_splat)
        file, presentation = file_of(self.file.expanduser()), self._presentation()
        coding = self.texture, self.bytes_per_splat
        coded = input_format(file).name == tsplat.NAME and coding == (None, None)
        with memory_errors():
            scene, cameras, notes = (open_scene if coded else read_scene)(file), [], None
            if coded and self.up is None and self.cameras is None:
                with file.open("rb") as stream:
                    notes = read_header(file, stream).notes
            else:
                found = cameras_for(scene, file, self.cameras)
                found.announce()
                cameras = cameras_to_fit(found.named)
            framing = presentation.framing(scene, cameras, notes)
            location = presentation.location(scene, framing)
            notes = presentation.notes(scene, framing, location)
            if coded and not (location and location.is_in_positions):
                return _with_notes(file, notes)
            scene = scene.unpacked()
            if self.up is not None:
                scene = replace(scene, up=self.up, home=framing.home)
            if location:
                scene, cameras = location.removed_from(scene), list(map(location.camera, cameras))
            say(f"Compressing {len(scene):,} Gaussians")
            with scratch_folder() as temporary:
                path = temporary / SCENE
                try:
                    texture, size = coding
                    write_scene(path, scene, texture=texture, bytes_per_splat=size, cameras=cameras)
                except InputError as error:  # the temporary name means nothing to the user
                    raise InputError(file, error.cause, error.remedy) from error
                del scene
                return _with_notes(path, notes) if location else path.read_bytes()


def _refuse_foreign(folder: Path, names: Sequence[str]) -> None:
    """Only a page that was published here shows that the files beside it were too."""
    played = played_by(folder / INDEX)
    for name in names:
        is_ours = name in played if name in (SCENE, VIDEO) else bool(played)
        if not is_ours and os.path.lexists(folder / name):
            cause = "it was not published here, and is never replaced."
            raise InputError(folder / name, cause, "Move it, or publish to a folder of its own.")


def _with_notes(path: Path, notes: bytes) -> bytes:
    with path.open("rb") as file:
        return replace(read_header(path, file), notes=notes).encoded() + file.read()

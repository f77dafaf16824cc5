"""`view-scene`."""

import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from ...splat.errors import InputError
from ..console.interruption import deferred_interruption
from ..flags.drawing import BackendName, SceneFile, Up
from ..flags.vectors import Vector, parse_up
from ..flags.viewer import Host, NoBrowser, Port, ViewerOptions
from .importing import quickly

POLL_SECONDS = 0.2  # for Ctrl-C


def view_scene(
    file: SceneFile,
    *,
    cameras: Annotated[
        Path | None,
        Option(
            metavar="CAPTURE",
            help="A capture, or a cameras.json.  [default: the scene's own cameras.json]",
        ),
    ] = None,
    mesh: Annotated[
        Path | None, Option(metavar="FILE", help="Show this mesh over the splats.")
    ] = None,
    up: Up = None,
    backend: BackendName = "auto",
    host: Host = None,
    port: Port = None,
    no_browser: NoBrowser = False,
    player: Annotated[
        bool, Option("--player", help="Serve the player, which draws on the browser's own GPU.")
    ] = False,
    publish: Annotated[
        Path | None, Option(metavar="DIR", help="Write the player and the scene, for a web host.")
    ] = None,
    title: Annotated[
        str | None, Option(metavar="TEXT", help="The page's title.  [default: FILE's name]")
    ] = None,
    texture: Annotated[
        str | None, Option(metavar="bc1|bc7", help="For the player: use this block format alone.")
    ] = None,
    bytes_per_splat: Annotated[
        float | None, Option(metavar="B", help="For the player: compress the scene to this.")
    ] = None,
    keep_coordinates: Annotated[
        bool,
        Option("--keep-coordinates", help="For the player: tell visitors where a survey is."),
    ] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace what --publish wrote before.")
    ] = False,
) -> None:
    """Explore a scene or a splat video in a browser until Ctrl-C, or publish it as a web page."""
    if publish is None:
        _refuse("it is for --publish.", overwrite=overwrite)
    else:
        serving = {"player": player, "host": host, "port": port, "no_browser": no_browser}
        _refuse("--publish starts no server.", **serving)
    upward = None if up is None else parse_up(up)
    if title is None:
        title = file.resolve().name if file.is_dir() else file.name
    viewer = None if publish else ViewerOptions.of(host, port, no_browser)
    if viewer and not player:
        coding = {"texture": texture, "bytes_per_splat": bytes_per_splat}
        _refuse("it is for --player and --publish.", **coding, keep_coordinates=keep_coordinates)
        _run_studio(file, title, cameras, upward, backend, viewer, mesh)
        return

    _refuse("only the studio shows a mesh.", mesh=mesh)
    _refuse("the player draws in the browser.", backend=backend != "auto")
    with quickly():
        from ..coding.sharing import Sharing

    texture = texture and texture.lower()
    sharing = Sharing(file, title, cameras, upward, texture, bytes_per_splat, keep_coordinates)
    if publish:
        sharing.publish(publish.expanduser(), overwrite)
    elif viewer:
        with sharing.files() as files, deferred_interruption() as interrupted, viewer.player(files):
            while not interrupted.is_set():
                time.sleep(POLL_SECONDS)


def _refuse(cause: str, **flags: object) -> None:
    for name, value in flags.items():
        if value is not None and value is not False:
            raise InputError("--" + name.replace("_", "-"), cause, "Leave the flag out.")


def _run_studio(
    file: Path,
    title: str,
    cameras: Path | None,
    up: Vector | None,
    backend: str,
    viewer: ViewerOptions,
    mesh: Path | None,
) -> None:
    with quickly():
        from ...viewer.studio.playing import PlayingVideo
        from ...viewer.studio.source import FixedScene
        from ..opening.mesh import open_mesh
        from ..opening.scene import open_to_draw
        from ..opening.video import is_video, open_video

    with ExitStack() as stack:
        if is_video(file := file.expanduser()):
            opened = stack.enter_context(open_video(file, cameras, up, backend))
            kind = partial(PlayingVideo, clip=opened.clip)
        else:
            opened, kind = open_to_draw(file, cameras, up, backend), FixedScene
        source = kind(title, opened.file, opened.framing, opened.cameras, opened.renderer)
        shown = mesh and open_mesh(mesh.expanduser(), opened)
        opened.announce_cameras()
        with deferred_interruption() as interrupted, viewer.studio(source, shown) as studio:
            while not interrupted.is_set():
                studio.serve(POLL_SECONDS)

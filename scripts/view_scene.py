"""`view-scene`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from .drawing_flags import BackendName, SceneFile, Up
from .interruption import deferred_interruption
from .run_options import parse_up
from .viewer_flags import Host, NoBrowser, Port, ViewerOptions

POLL_SECONDS = 0.2  # for Ctrl-C


def view_scene(
    file: SceneFile,
    *,
    cameras: Annotated[
        Path | None,
        Option(
            metavar="CAPTURE",
            help="A capture, or a cameras.json.  [default: the cameras.json beside the scene]",
        ),
    ] = None,
    up: Up = None,
    backend: BackendName = "auto",
    host: Host = None,
    port: Port = None,
    no_browser: NoBrowser = False,
) -> None:
    """Explore a scene in a browser, until Ctrl-C."""
    viewer = ViewerOptions.of(host, port, no_browser)
    upward = None if up is None else parse_up(up)
    from ..viewer.studio.source import FixedScene
    from .opened_scene import open_to_draw

    opened = open_to_draw(file, cameras, upward, backend)
    title = file.resolve().name if file.is_dir() else file.name
    source = FixedScene(title, opened.file, opened.framing, opened.cameras, opened.painter)
    with deferred_interruption() as interrupted, viewer.studio(source) as studio:
        while not interrupted.is_set():
            studio.serve(POLL_SECONDS)

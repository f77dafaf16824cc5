"""The flags of every command that serves a page."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ...viewer.access import DEFAULT_HOST, DEFAULT_PORT, Address
from ..console.progress import say

if TYPE_CHECKING:
    from ...viewer import Viewer

Host = Annotated[
    str | None,
    Option(
        metavar="ADDRESS", help=f"Where to listen. A token guards it.  [default: {DEFAULT_HOST}]"
    ),
]
Port = Annotated[
    int | None,
    Option(metavar="N", help=f"If it is taken, the next free one.  [default: {DEFAULT_PORT}]"),
]
NoBrowser = Annotated[bool, Option("--no-browser", help="Only print the page's address.")]


def listening(host: str | None, port: int | None, no_browser: bool) -> dict[str, Any]:
    """Returns the keywords for `view` and `watch`. It refuses a bad address before a long load."""
    host, port = DEFAULT_HOST if host is None else host, DEFAULT_PORT if port is None else port
    Address(host, port).resolve()
    return {"host": host, "port": port, "browser": not no_browser}


def announce(viewer: "Viewer") -> None:
    print(f"Viewer: {viewer.url}", flush=True)
    for line in viewer.directions:
        say(line)

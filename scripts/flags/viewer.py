"""The flags of every command that serves a page."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...viewer.access import DEFAULT_HOST, DEFAULT_PORT, Address
from ..console.progress import say

if TYPE_CHECKING:
    from ...splat import Progress, Trainer
    from ...viewer import Viewer

Host = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help=f"Where to listen. A token guards it.  [default: {DEFAULT_HOST}]",
    ),
]
Port = Annotated[
    int | None,
    Option(metavar="N", help=f"If it is taken, the next free one.  [default: {DEFAULT_PORT}]"),
]
NoBrowser = Annotated[bool, Option("--no-browser", help="Only print the page's address.")]


@dataclass(frozen=True)
class ViewerOptions:
    host: str
    port: int
    browser: bool

    @staticmethod
    def of(host: str | None, port: int | None, no_browser: bool) -> "ViewerOptions":
        """Refuses a bad address now, and not after a long load."""
        host, port = DEFAULT_HOST if host is None else host, DEFAULT_PORT if port is None else port
        Address(host, port).resolve()
        return ViewerOptions(host, port, not no_browser)

    @contextmanager
    def watching(
        self, trainer: "Trainer", file: Path, save: Callable[[], object], interrupted: Event
    ) -> Iterator[Callable[["Progress"], None]]:
        """Serves a run's page, and yields the function to call after each step."""
        from ...viewer import watch

        with watch(trainer, file=file, on_save=save, stop=interrupted, **asdict(self)) as viewer:
            announce(viewer)
            yield viewer.update


def announce(viewer: "Viewer") -> None:
    print(f"Viewer: {viewer.url}", flush=True)
    for line in viewer.directions:
        say(line)

"""The flags of every command that serves a page."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...viewer.access import DEFAULT_HOST, DEFAULT_PORT, Address, Door

if TYPE_CHECKING:
    from ...splat.mesh.drawing import MeshRenderer
    from ...splat.train.trainer import Progress, Trainer
    from ...viewer.player.site import Content
    from ...viewer.studio.source import Source
    from ...viewer.studio.studio import Studio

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
    address: Address
    browser: bool

    @staticmethod
    def of(host: str | None, port: int | None, no_browser: bool) -> "ViewerOptions":
        """Refuses a bad address now, and not after a long load."""
        address = Address(
            DEFAULT_HOST if host is None else host, DEFAULT_PORT if port is None else port
        )
        address.resolve()
        return ViewerOptions(address, not no_browser)

    def announce(self, door: Door) -> None:
        from ..console.progress import say

        print(f"Viewer: {door.url}", flush=True)
        for line in door.directions():
            say(line)

    def _browser(self, door: Door) -> AbstractContextManager[None]:
        from ...viewer.launching import browser_at

        return browser_at(door.url) if self.browser else nullcontext()

    @contextmanager
    def studio(self, source: "Source", mesh: "MeshRenderer | None" = None) -> Iterator["Studio"]:
        from ...viewer.studio.studio import Studio

        door = Door(self.address)
        with Studio(source, door, mesh) as studio, self._browser(door):
            self.announce(door)
            yield studio

    @contextmanager
    def watching(
        self, trainer: "Trainer", file: Path, save: Callable[[], None], stop: Event
    ) -> Iterator[Callable[["Progress"], None]]:
        """Yields what to call after each step."""
        from ...viewer.studio.live import LiveRun
        from ..console.progress import say

        run = LiveRun(trainer, file, save, say)
        with self.studio(run) as studio:
            yield lambda progress: run.between_steps(progress, studio, stop)
            run.end(studio)

    @contextmanager
    def player(self, files: Mapping[str, "Content"]) -> Iterator[None]:
        from ...viewer.player.server import serving

        door = Door(self.address)
        with serving(files, door), self._browser(door):
            self.announce(door)
            yield

"""The files that make up a page with its scene, for publishing and for serving alike."""

import errno
import html
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from threading import Lock
from typing import BinaryIO

INDEX, SCENE, VIDEO = "index.html", "scene.tsplat", "scene.tsvideo"
VIDEO_CODE = "player/video/"  # a page fetches none of it until it opens a video
_SOURCES = Path(__file__).with_name("page")
_MARK = b'<meta name="generator" content="tilesplat player">'
_PIECE = 1 << 16  # bytes: a server's timeout is for each write, and a slow link must not meet it


@dataclass(frozen=True)
class Spliced:
    """A file that is too large to hold: stretches of an open one, and bytes between them."""

    file: BinaryIO
    parts: tuple[bytes | range, ...]
    lock: Lock = field(default_factory=Lock)

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(len(self))
        found = []
        for part in self.parts:
            wanted = part[max(start, 0) : max(stop, 0)]
            found.append(wanted if isinstance(wanted, bytes) else self._read(wanted))
            start, stop = start - len(part), stop - len(part)
        return b"".join(found)

    def _read(self, stretch: range) -> bytes:
        with self.lock:
            self.file.seek(stretch.start)
            data = self.file.read(len(stretch))
        if len(data) < len(stretch):
            raise OSError(errno.EIO, "it has shrunk since it was opened", self.file.name)
        return data


Content = bytes | Spliced


def pieces(content: Content, span: range | None = None) -> Iterator[bytes]:
    span = range(len(content)) if span is None else span
    for start in span[::_PIECE]:
        yield content[start : min(start + _PIECE, span.stop)]


def site_files(title: str, scene: Content, name: str = SCENE) -> dict[str, Content]:
    """Returns a site's files by their paths. The page comes last, so that whoever writes them in
    order breaks no link."""
    return {name: scene, **page_files(title, name)}


def page_files(title: str, scene: str = SCENE) -> dict[str, bytes]:
    code = {
        f"player/{path.relative_to(_SOURCES).as_posix()}": path.read_bytes()
        for path in sorted(_SOURCES.rglob("*"))
        if path.suffix in (".js", ".css")
    }
    # Otherwise each level of imports would cost a round trip.
    needed = [name for name in code if scene == VIDEO or not name.startswith(VIDEO_CODE)]
    modules = [name for name in needed if name.endswith(".js") and name != "player/start.js"]
    preloads = "\n    ".join(f'<link rel="modulepreload" href="{name}">' for name in modules)
    template = Template((_SOURCES / INDEX).read_text(encoding="utf-8"))
    page = template.substitute(title=html.escape(title), preloads=preloads, scene=scene)
    return {**code, INDEX: page.encode(errors="replace")}  # a file's name need not be Unicode


def is_player_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(4096)


def played_by(page: Path) -> list[str]:
    """Returns the name of the scene or video that was published with that page, if there is one."""
    try:
        markup = page.read_bytes()
    except OSError:
        return []
    return [name for name in (SCENE, VIDEO) if f'data-scene="{name}"'.encode() in markup]

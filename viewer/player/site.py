"""The files that make up a page with its scene, for publishing and for serving alike."""

import html
from pathlib import Path
from string import Template

INDEX, SCENE = "index.html", "scene.tsplat"
_SOURCES = Path(__file__).with_name("page")
_MARK = b'<meta name="generator" content="tilesplat player">'


def site_files(title: str, scene: bytes) -> dict[str, bytes]:
    """By their paths. The page comes last, so that whoever writes them in order breaks no link."""
    return {SCENE: scene, **page_files(title)}


def page_files(title: str) -> dict[str, bytes]:
    code = {
        f"player/{path.relative_to(_SOURCES).as_posix()}": path.read_bytes()
        for path in sorted(_SOURCES.rglob("*"))
        if path.suffix in (".js", ".css")
    }
    # Otherwise each level of imports would cost a round trip.
    modules = [name for name in code if name.endswith(".js") and name != "player/start.js"]
    preloads = "\n    ".join(f'<link rel="modulepreload" href="{name}">' for name in modules)
    template = Template((_SOURCES / INDEX).read_text(encoding="utf-8"))
    page = template.substitute(title=html.escape(title), preloads=preloads)
    return {**code, INDEX: page.encode(errors="replace")}  # a file's name need not be Unicode


def is_player_page(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(4096)

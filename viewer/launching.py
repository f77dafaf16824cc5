"""Opening a browser at an address that holds a token."""

import html
import os
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..splat.io.atomic import scratch_folder

_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta name="referrer" content="no-referrer">
<meta http-equiv="refresh" content="0;url={url}">
<title>tilesplat</title>
<a href="{url}">Open the viewer</a>
"""


@contextmanager
def browser_at(url: str) -> Iterator[None]:
    """Every account can read a command line. So the browser is given a private file that leads on
    to `url`, and that lasts as long as the block."""
    with ExitStack() as stack:
        if _has_screen():
            with suppress(OSError):  # the printed address still works
                page = stack.enter_context(scratch_folder(_place_for_page())) / "viewer.html"
                page.touch(0o600)
                page.write_text(_PAGE.format(url=html.escape(url)), encoding="utf-8")
                address = page.absolute().as_uri()
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        yield


def _has_screen() -> bool:
    """Without one, a terminal browser would take over the terminal."""
    is_desktop = sys.platform in ("darwin", "win32") and "SSH_CONNECTION" not in os.environ
    return is_desktop or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _place_for_page() -> Path | None:
    """None for the temporary folder, which a browser from Snap or Flatpak cannot see."""
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (never raises)
    is_confined = (home / "snap").is_dir() or (home / ".var" / "app").is_dir()
    return home / "Downloads" if is_confined and (home / "Downloads").is_dir() else None

"""The browser that a command opens gets in, and its command line tells no other account how."""

import os
import stat
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pytest

from tilesplat.codec import write_scene

from support import studio
from support.browser import PATIENCE, chromium, forwarded
from support.player import shiny_scene

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs a shell and a pipe")


@contextmanager
def launched(folder, monkeypatch, *flags):
    """Yields the command's process, and all that it gave the browser to open."""
    write_scene(folder / "a.tsplat", shiny_scene(600, 1))
    os.mkfifo(folder / "arguments")
    (folder / "browser").write_text(f'#!/bin/sh\necho "$@" > "{folder}/arguments"\n')
    (folder / "browser").chmod(0o700)
    monkeypatch.setitem(studio.NO_SCREEN, "BROWSER", str(folder / "browser"))
    monkeypatch.setitem(studio.NO_SCREEN, "HOME", str(folder))
    with studio.started("view-scene", folder / "a.tsplat", "--port=0", *flags) as process:
        yield process, (folder / "arguments").read_text().strip()


@pytest.mark.parametrize(
    ("flags", "drawn"),
    [([], "text=600 Gaussians"), (["--player"], "#scene[aria-busy=false]")],
    ids=["studio", "player"],
)
def test_the_opened_browser_gets_in_and_one_without_the_token_does_not(
    tmp_path, monkeypatch, flags, drawn
):
    with launched(tmp_path, monkeypatch, *flags) as (process, given), chromium() as browser:
        address, file = urlsplit(process.url), Path(url2pathname(urlsplit(given).path))
        assert address.path.strip("/") not in given
        assert [stat.S_IMODE(path.stat().st_mode) for path in (file, file.parent)] == [0o600, 0o700]
        page = browser.new_page(viewport={"width": 640, "height": 400})
        page.set_default_timeout(1000 * PATIENCE)
        page.goto(given, wait_until="commit")
        page.wait_for_selector(drawn, state="attached")
        # A cookie would be sent to any other account's server on another port.
        assert (page.url.startswith(process.url), page.context.cookies()) == (True, [])
        assert page.goto(f"http://{address.netloc}/").status == 403
        with forwarded(address.port) as port:
            page.goto(f"http://localhost:{port}{address.path}")
            page.wait_for_selector(drawn, state="attached")
        assert (studio.interrupt(process)[0], file.parent.exists()) == (0, False)


def test_a_confined_browser_is_given_a_file_that_it_can_see(tmp_path, monkeypatch):
    for name in "snap", "Downloads":
        (tmp_path / name).mkdir()
    with launched(tmp_path, monkeypatch, "--player") as (_, given):
        assert given.startswith((tmp_path / "Downloads").as_uri())

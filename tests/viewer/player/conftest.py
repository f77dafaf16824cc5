import pytest

from tilesplat.codec import write_scene

from support.browser import chromium
from support.player import hosting, shiny_scene


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def small_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("player") / "small.tsplat"
    write_scene(path, shiny_scene(700, 1))
    return path


@pytest.fixture
def host(small_file):
    with hosting() as started:
        started.files["scene.tsplat"] = small_file.read_bytes()
        yield started

import gc
import os
import subprocess
from functools import partial
from pathlib import Path

import pytest

from tilesplat.splat import load_capture

from support.captures import write_tiny_capture
from support.cards import CARDS, OBSTACLES, make_card
from support.commands import run_in_process
from support.forking import Forked

# A process takes a file at a time. With the long ones first, none is left working alone at the end.
LONGEST_FIRST = "test_wheel.py", "scripts", "viewer", "raster", "distributed", "splat"


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA card; `python tests/gpu` runs these")
    config.addinivalue_line("markers", "emulator: runs CUDA kernels under tests/emulator")


def pytest_collection_modifyitems(items):
    def place(item):
        top = item.path.relative_to(Path(__file__).parent).parts[0]
        return (*LONGEST_FIRST, top).index(top)

    items.sort(key=place)
    for item in items:
        for mark, obstacle in OBSTACLES.items():
            if obstacle and item.get_closest_marker(mark):
                item.add_marker(pytest.mark.skip(reason=obstacle))
    gc.freeze()  # or each full collection walks through all of torch


@pytest.fixture(scope="session")
def data() -> Path:
    """The folder of real captures and scenes, which is not part of the repository."""
    folder = os.environ.get("TILESPLAT_DATA")
    if not folder:
        pytest.skip("set TILESPLAT_DATA to a folder of real captures and scenes")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory) -> Path:
    return write_tiny_capture(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return load_capture(tiny_folder, hold_out=True)


@pytest.fixture
def tilesplat(capsys, monkeypatch):
    return partial(run_in_process, capsys, monkeypatch)


@pytest.fixture
def forking(monkeypatch):
    """The Python processes that a test or the product starts are forked, which is quicker."""
    monkeypatch.setattr(subprocess, "Popen", Forked)


@pytest.fixture(params=CARDS)
def card(request):
    return make_card(request.param)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, tiny) -> Path:
    """A scene of the tiny capture, and its cameras.json. Copy it before writing there."""
    from support.studio import write_run  # viser takes a while to import

    return write_run(tmp_path_factory.mktemp("finished"), tiny)

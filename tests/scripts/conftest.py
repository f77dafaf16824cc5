from functools import partial

import pytest

from support.commands import run_in_process


@pytest.fixture
def tilesplat(capsys, monkeypatch):
    return partial(run_in_process, capsys, monkeypatch)

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data() -> Path:
    """The folder of real captures and scenes, which is not part of the repository."""
    folder = os.environ.get("TILESPLAT_DATA")
    if not folder:
        pytest.skip("set TILESPLAT_DATA to a folder of real captures and scenes")
    return Path(folder).resolve()

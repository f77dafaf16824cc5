import pytest
from import_layers import violations


@pytest.mark.parametrize(
    ("name", "line", "allowed"),
    [
        ("a.py", "from ...codec import read_scene", False),
        ("a.py", "from ... import viewer", False),
        ("a.py", "def late():\n    import tilesplat.scripts.cli", False),
        ("a.cpp", '#include "../../codec/blocks.h"', False),
        ("a.py", "from ...raster import rasterization", True),
        ("a.py", "import distributed", True),
        ("a.cpp", '#include "../../raster/cpu/simd.h"', True),
    ],
)
def test_only_upward_imports_are_reported(tmp_path, name, line, allowed):
    (tmp_path / "splat/cpu").mkdir(parents=True)
    (tmp_path / "splat/cpu" / name).write_text(line)
    assert bool(violations(tmp_path)) != allowed

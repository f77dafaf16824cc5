import pytest
from import_layers import violations


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    ("name", "line", "allowed"),
    [
        ("a.py", "from ...codec import read_scene", False),
        ("a.py", "from ... import viewer", False),
        ("a.py", "def late():\n    import tilesplat.scripts.cli", False),
        ("a.py", "from ..train.trainer import Trainer", False),
        ("a.cpp", '#include "../../codec/blocks.h"', False),
        ("a.py", "from ...raster import rasterization", True),
        ("a.py", "from ..datasets import capture", True),
        ("a.py", "import distributed", True),
        ("a.cpp", '#include "../../raster/cpu/simd.h"', True),
    ],
)
def test_only_upward_imports_are_reported(tmp_path, name, line, allowed):
    assert bool(violations(tree(tmp_path, {f"splat/backends/{name}": line}))) != allowed


def test_splats_loose_modules_come_first_and_a_new_sub_package_needs_a_place(tmp_path):
    files = {"splat/camera.py": "from .io import ply", "splat/new/a.py": "from .. import camera"}
    first, second = violations(tree(tmp_path, files))
    assert "camera.py imports" in first
    assert "no place" in second


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "from .b import B", "b.py": "if TYPE_CHECKING:\n    from .a import A"},
        {
            "a.py": "from . import b",
            "b.py": "from . import c",
            "c.py": "def f():\n from . import a",
        },
        {"x/a.py": "from ..y import b", "x/d.py": "", "y/b.py": "", "y/c.py": "from ..x import d"},
    ],
)
def test_a_circle_of_modules_or_of_sub_packages_is_reported(tmp_path, files):
    tree(tmp_path / "viewer", files)
    (found,) = violations(tmp_path)
    assert "circle" in found
    (tmp_path / "viewer" / next(iter(files))).write_text("")
    assert not violations(tmp_path)

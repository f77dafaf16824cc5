"""What a user without Open3D is told, by the wheels that it has for their system."""

import platform
import sys

import pytest

from tilesplat.splat import InputError
from tilesplat.splat.mesh.open3d_loader import load_open3d


@pytest.mark.parametrize(
    ("machine", "glibc", "python", "said"),
    [
        ("x86_64", "2.28", (3, 11), "Install tilesplat with its extra"),
        ("x86_64", "2.35", (3, 14), "Install tilesplat with its extra"),
        ("x86_64", "2.28", (3, 12), "needs glibc 2.31, and this system has 2.28.*Python 3.11, or"),
        ("x86_64", "2.34", (3, 13), "needs glibc 2.35, .*Python 3.11 or 3.12, or"),
        ("aarch64", "2.31", (3, 11), "needs glibc 2.35, .*tilesplat on a newer system"),
    ],
)
def test_the_remedy_is_one_that_can_work_on_this_system(monkeypatch, machine, glibc, python, said):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=said):
        patch.setitem(sys.modules, "open3d", None)
        patch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
        patch.setattr(platform, "machine", lambda: machine)
        patch.setattr(sys, "version_info", python)
        load_open3d()

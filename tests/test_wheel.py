"""The built wheel, in an environment of its own outside the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tilesplat.codec import write_scene

from support.browser import chromium
from support.player import HOME, hosting, picture, psnr, rasterized, settle, shiny_scene, tab

pytest.importorskip("scikit_build_core")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs one of the wheel's commands. Its dependencies are borrowed, to save downloading them."""
    folder = tmp_path_factory.mktemp("wheel")
    pip, root = [sys.executable, "-m", "pip", "--quiet"], Path(__file__).parents[1]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, root], check=True
    )
    venv.create(folder / "env", symlinks=True)
    install = ["--python", folder / "env/bin/python", "install", "--no-deps"]
    subprocess.run([*pip, *install, *folder.glob("*.whl")], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (packages / "nvidia").symlink_to(Path(sysconfig.get_path("purelib"), "nvidia"))  # NVRTC's home

    def run_command(name, *arguments):
        command = [folder / "env/bin" / name, *arguments]
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stdout

    where = run_command("python", "-c", "import tilesplat.raster as r; print(r.__file__)")
    assert where.startswith(str(packages))
    return run_command


def test_the_demo_trains(run, tmp_path):
    run("train-scene", "--demo", "-o", tmp_path, "--steps", "300")
    assert json.loads((tmp_path / "metrics.json").read_text())["psnr"] > 30.5


def test_what_it_publishes_plays(run, tmp_path):
    write_scene(tmp_path / "scene.ply", shiny_scene(600, 3))
    run("view-scene", tmp_path / "scene.ply", "--publish", site := tmp_path / "site")
    with chromium() as browser, hosting() as host, tab(browser) as page:
        files = filter(Path.is_file, site.rglob("*"))
        host.files = {path.relative_to(site).as_posix(): path.read_bytes() for path in files}
        page.goto(host.url + "?bare")
        settle(page, 600)
        assert psnr(picture(page), rasterized(site / "scene.tsplat", HOME)) > 35


@pytest.mark.skipif(sys.platform == "darwin", reason="there is no NVRTC for macOS")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_86", "sm_90", "sm_120"])
def test_every_kernel_compiles_and_no_blend_kernel_spills(run, architecture):
    table = run("tilesplat", "doctor", "--compile", architecture).splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table if "|" in line][2:]
    declared = sum(
        path.read_text().count("__global__") for path in Path().glob("[crs]*/**/cuda/*.cu")
    )
    assert len({row[0] for row in rows}) == declared > 0
    blends = [row for row in rows if row[0].startswith(("blend", "compose"))]
    assert len(blends) >= 6
    assert all(row[-2:] == ["0", "0"] for row in blends), blends  # no stack, and no spills
    # The driver sets a kernel's stack aside for every thread that the card can hold.
    assert all(int(row[-2].replace(",", "")) <= 1024 for row in rows), rows

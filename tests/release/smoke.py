"""Tries an installed wheel on any platform: each native module, the web pages and ffmpeg.

It needs only the wheel and its dependencies. cibuildwheel runs it on every wheel that it builds.
"""

import json
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tilesplat.codec import VideoReader, VideoWriter, read_scene


def run(folder, line):
    name, *arguments = line.split()
    print(line, flush=True)
    subprocess.run([Path(sysconfig.get_path("scripts"), name), *arguments], cwd=folder, check=True)


def main(folder):
    run(folder, "tilesplat --version")
    run(folder, "tilesplat doctor")  # every instruction set, against the reference
    if sys.platform != "darwin":
        run(folder, "tilesplat doctor --compile sm_86")
    run(folder, "train-scene --demo -o run --steps 200")
    run(folder, "train-scene -o run --resume --steps 300")  # replaces each file
    assert json.loads((folder / "run/metrics.json").read_text())["psnr"] > 30.3
    run(folder, "view-scene run --publish site")
    run(folder, "render-scene site/scene.tsplat --orbit --frames 3 --size 64x48 -o orbit.mp4")
    assert (folder / "site/player/main.js").is_file() and (folder / "orbit.mp4").is_file()

    scene = read_scene(folder / "run")
    with VideoWriter(folder / "still.tsvideo", quality=100) as writer:
        writer.write(scene)
    with VideoReader(folder / "still.tsvideo") as reader:
        (frame,) = reader
    assert (frame.means.sort(0).values - scene.means.sort(0).values).abs().mean() < 1e-3


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))

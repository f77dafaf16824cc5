"""Generated scenes, captures, footage and frames of any size. Each is written once."""

import json
import math
import os
import shutil
import struct
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from ....codec import SceneWarning, VideoWriter, read_scene, write_scene
from ....splat import Camera, Gaussians
from ....splat.gaussians import SH_DC
from ....splat.io.ply import PlyTables, write_ply
from ....splat.rendering.renderer import Renderer
from ....viewer.pictures import to_bytes
from ..generated_scene import generated_scene, orbit, swayed

PHOTOGRAPHED = 20_000  # Gaussians: photos show the same scene, however many are trained
MOMENTS = 6  # distinct frames. A sequence goes back and forth over them, to spare the disk.


@dataclass(frozen=True)
class Size:
    """An input's dimensions. Those that do not apply are None."""

    gaussians: int | None = None
    pixels: int | None = None
    photos: int | None = None
    frames: int | None = None
    grid: int | None = None  # the megabytes that meshing may use

    @property
    def sides(self) -> tuple[int, int]:
        """Returns an even width and height, as four to three."""
        unit = round(math.sqrt((self.pixels or 0) / 48))
        return 8 * unit, 6 * unit

    def cameras(self) -> list[Camera]:
        return orbit(self.photos or 0, *self.sides)


class Inputs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._scene = folder, cache(generated_scene)

    def scene_path(self, size: Size, suffix: str) -> Path:
        """A measured writer leaves its file here, so that `scene` need not write it again."""
        return self._folder / f"scene-{size.gaussians}{suffix}"

    def scene(self, size: Size, suffix: str = ".ply") -> Path:
        if not (path := self.scene_path(size, suffix)).exists():
            write = _write_ksplat if suffix == ".ksplat" else write_scene
            with warnings.catch_warnings(action="ignore", category=SceneWarning):
                write(path, self._scene(size.gaussians))
        return path

    def capture(self, size: Size, distinct: int | None = None) -> Path:
        """It has as many seed points as Gaussians. Past `distinct` photos, the first ones
        repeat."""

        def write(folder: Path) -> None:
            renderer, cameras = Renderer(self._scene(PHOTOGRAPHED)), size.cameras()
            names = [f"{index:05}.jpg" for index in range(len(cameras))]
            for index, camera in enumerate(cameras):
                if distinct and index >= distinct:
                    _link(folder / names[index % distinct], folder / names[index])
                else:
                    _photograph(renderer, camera, folder / names[index])
            self._describe(folder, names, size)

        return self._once("capture", size, write)

    def footage(self, size: Size) -> Path:
        """It has a camera for each of the `photos`."""

        def write(folder: Path) -> None:
            renderers = [Renderer(swayed(self._scene(PHOTOGRAPHED), n)) for n in range(MOMENTS)]
            for index, camera in enumerate(size.cameras()):
                (frames := folder / f"camera{index}").mkdir()
                _sequence(
                    frames, ".jpg", size, lambda n, p, c=camera: _photograph(renderers[n], c, p)
                )
            self._describe(folder, [f"camera{n}/00000.jpg" for n in range(size.photos or 0)], size)

        return self._once("footage", size, write)

    def frames(self, size: Size) -> Path:
        """They are of SH degree 0, as train-video writes them."""

        def write(folder: Path) -> None:
            scene = self._scene(size.gaussians)
            plain = replace(scene, sh=scene.sh[:, :1].contiguous())
            _sequence(folder, ".ply", size, lambda n, path: write_scene(path, swayed(plain, n)))

        return self._once("frames", size, write)

    def video_path(self, size: Size) -> Path:
        """Whoever measures the encoder leaves its file here, for the decoder."""
        return self._folder / f"video-{size.gaussians}-{size.frames}.tsvideo"

    def video(self, size: Size) -> Path:
        if not (path := self.video_path(size)).exists():
            with VideoWriter(path) as writer:
                for frame in sorted(self.frames(size).iterdir()):
                    writer.write(read_scene(frame))
        return path

    def output(self) -> Path:
        """Returns an empty folder, after deleting what the last job wrote there."""
        shutil.rmtree(folder := self._folder / "output", ignore_errors=True)
        folder.mkdir()
        return folder

    def _once(self, kind: str, size: Size, write: Callable[[Path], None]) -> Path:
        folder = self._folder / "-".join([kind, *map(str, vars(size).values())])
        if not folder.exists():
            folder.mkdir()
            write(folder)
        return folder

    def _describe(self, folder: Path, names: list[str], size: Size) -> None:
        cameras, to_opengl = size.cameras(), np.diag([1, -1, -1, 1])
        poses = [(np.linalg.inv(c.world_to_camera) @ to_opengl).tolist() for c in cameras]
        frames = [
            {"file_path": n, "transform_matrix": p} for n, p in zip(names, poses, strict=True)
        ]
        document = {"fl_x": cameras[0].fx, "frames": frames}
        if size.gaussians:
            _write_points(folder / "points.ply", self._scene(size.gaussians))
            document["ply_file_path"] = "points.ply"
        (folder / "transforms.json").write_text(json.dumps(document))


def _photograph(renderer: Renderer, camera: Camera, path: Path) -> None:
    Image.fromarray(to_bytes(renderer.draw(camera).color)).save(path, quality=92)


def _sequence(folder: Path, suffix: str, size: Size, write: Callable[[int, Path], None]) -> None:
    for frame in range(size.frames or 0):
        path, phase = folder / f"{frame:05}{suffix}", frame % (2 * MOMENTS - 2)
        if frame < MOMENTS:
            write(frame, path)
        else:
            _link(folder / f"{min(phase, 2 * MOMENTS - 2 - phase):05}{suffix}", path)


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links, or with few for one file
        shutil.copyfile(source, target)


def _write_points(path: Path, scene: Gaussians) -> None:
    colors = to_bytes(0.5 + SH_DC * scene.sh[:, 0])
    layout = [(name, "<f4") for name in "xyz"] + [(name, "u1") for name in ("red", "green", "blue")]
    cloud = np.rec.fromarrays([*scene.means.numpy().T, *colors.T], np.dtype(layout))
    write_ply(path, PlyTables({"vertex": cloud}))


def _write_ksplat(path: Path, scene: Gaussians) -> None:
    """The codec only reads these. One section of floats, without view-dependent colour."""
    count, fields = len(scene), [("shape", "<f4", 10), ("rgba", "u1", 4)]
    records = np.empty(count, fields)
    records["shape"] = np.hstack([scene.means, scene.scales, scene.quats])
    records["rgba"][:, :3] = to_bytes(0.5 + SH_DC * scene.sh[:, 0])
    records["rgba"][:, 3] = to_bytes(scene.opacities)
    header = struct.pack("<BB2xI8xI", 0, 1, 1, count).ljust(4096, b"\0")
    section = struct.pack("<II", count, count).ljust(1024, b"\0")
    path.write_bytes(header + section + records.tobytes())

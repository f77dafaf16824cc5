"""Small captures for tests, written without the readers' help."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from tilesplat.splat.datasets.demo import write_demo_capture

COLMAP_MODELS = """
    SIMPLE_PINHOLE PINHOLE SIMPLE_RADIAL RADIAL OPENCV OPENCV_FISHEYE FULL_OPENCV FOV
    SIMPLE_RADIAL_FISHEYE RADIAL_FISHEYE THIN_PRISM_FISHEYE RAD_TAN_THIN_PRISM_FISHEYE
    SIMPLE_DIVISION DIVISION SIMPLE_FISHEYE FISHEYE EUCM EQUIRECTANGULAR
"""
MODEL_NUMBERS = {name: number for number, name in enumerate(COLMAP_MODELS.split())}
MODEL_NUMBERS["MYSTERY"] = 99


def write_tiny_capture(folder: Path) -> Path:
    """A trainable capture: the demo scene in 12 views of 64x48, with 600 seed points."""
    write_demo_capture(folder, views=12, width=64, height=48, points=600)
    return folder


@dataclass
class Shot:
    name: str
    world_to_camera: np.ndarray
    pixels: np.ndarray
    camera: int = 7


@dataclass
class Model:
    """A capture in memory, to alter and then write in any layout. Its photos are noise."""

    shots: list[Shot]
    points: np.ndarray
    colors: np.ndarray
    cameras: dict = field(default_factory=lambda: {7: ("PINHOLE", 40, 30, [50, 52, 19, 16])})


def make_model(count=4) -> Model:
    """Upright cameras on a ring, looking at points around zero. Up is +z."""
    random = np.random.default_rng(0)
    shots = []
    for index in range(count):
        angle = 2 * np.pi * index / count + 0.1
        position = np.array([4 * np.cos(angle), 4 * np.sin(angle), 2])
        forward = -position / np.linalg.norm(position)
        right = np.array([-np.sin(angle), np.cos(angle), 0])
        pose = np.eye(4)
        pose[:3, :3] = right, np.cross(forward, right), forward
        pose[:3, 3] = -pose[:3, :3] @ position
        shots.append(Shot(f"{index:03}.png", pose, random.integers(0, 256, (30, 40, 3), np.uint8)))
    return Model(shots, random.uniform(-1, 1, (9, 3)), random.integers(0, 256, (9, 3), np.uint8))


def save_image(path: Path, pixels: np.ndarray, **options) -> None:
    """Always lossless, whatever the extension, unless `format` says otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **{"format": "PNG", **options})


def write_colmap(folder: Path, model: Model, *, at="sparse/0", text=False, photos="images") -> Path:
    (folder / at).mkdir(parents=True, exist_ok=True)
    (_write_text if text else _write_binary)(folder / at, model)
    for shot in model.shots if photos else ():
        save_image(folder / photos / shot.name, shot.pixels)
    return folder


def write_transforms(folder: Path, model: Model, edit=None) -> Path:
    """`edit` may change the document before it is written."""
    _, width, height, (fx, fy, cx, cy) = model.cameras[7]
    frames = []
    for shot in model.shots:
        save_image(folder / "images" / shot.name, shot.pixels)
        matrix = np.linalg.inv(shot.world_to_camera) @ np.diag([1, -1, -1, 1])
        frames.append({"file_path": f"images/{shot.name}", "transform_matrix": matrix.tolist()})
    document = dict(w=width, h=height, fl_x=fx, fl_y=fy, cx=cx, cy=cy, frames=frames)
    if edit:
        edit(document)
    text = json.dumps(document, indent=1, ensure_ascii=False)
    (folder / "transforms.json").write_text(text, encoding="utf-8")
    return folder


def assert_same_views(capture, model: Model) -> None:
    shots = sorted(model.shots, key=lambda shot: shot.name)
    assert [view.name for view in capture.views] == [shot.name for shot in shots]
    for view, shot in zip(capture.views, shots, strict=True):
        camera = view.camera
        _, width, height, parameters = model.cameras[shot.camera]
        assert (camera.width, camera.height) == (width, height)
        np.testing.assert_allclose([camera.fx, camera.fy, camera.cx, camera.cy], parameters)
        np.testing.assert_allclose(camera.world_to_camera, shot.world_to_camera, atol=1e-9)
        np.testing.assert_array_equal(view.pixels, shot.pixels)
        assert view.pixels.dtype == np.uint8 and view.pixels.flags.c_contiguous


def _pose(shot: Shot) -> list[float]:
    x, y, z, w = Rotation.from_matrix(shot.world_to_camera[:3, :3]).as_quat()
    return [w, x, y, z, *shot.world_to_camera[:3, 3]]


def _write_binary(folder: Path, model: Model) -> None:
    cameras = [
        struct.pack(f"<IiQQ{len(values)}d", key, MODEL_NUMBERS[name], width, height, *values)
        for key, (name, width, height, values) in model.cameras.items()
    ]
    images = [
        struct.pack("<I7dI", 3 * index + 1, *_pose(shot), shot.camera)
        + shot.name.encode()
        + struct.pack("<xQ", index)
        + struct.pack("<ddq", 1.5, 2.5, -1) * index
        for index, shot in enumerate(model.shots)
    ]
    points = [
        struct.pack("<Q3d3BdQ", index, *xyz, *rgb, 0.5, index % 3) + bytes(8 * (index % 3))
        for index, (xyz, rgb) in enumerate(zip(model.points, model.colors, strict=True))
    ]
    for stem, records in (("cameras", cameras), ("images", images[::-1]), ("points3D", points)):
        (folder / f"{stem}.bin").write_bytes(struct.pack("<Q", len(records)) + b"".join(records))


def _write_text(folder: Path, model: Model) -> None:
    def line(*values):
        return " ".join(map(str, values)) + "\n"

    cameras = [line(key, *camera[:3], *camera[3]) for key, camera in model.cameras.items()]
    images = [
        line(3 * index + 1, *_pose(shot), shot.camera, shot.name) + line(*[1.5, 2.5, -1] * index)
        for index, shot in enumerate(model.shots)
    ]
    points = [
        line(index, *xyz, *rgb, 0.5, *[1, 0] * (index % 3))
        for index, (xyz, rgb) in enumerate(zip(model.points, model.colors, strict=True))
    ]
    for stem, records in (("cameras", cameras), ("images", images), ("points3D", points)):
        text = f"# Number of records: {len(records)}\n" + "".join(records)
        (folder / f"{stem}.txt").write_text(text, encoding="utf-8")

"""Seed points are found wherever tools leave them, and read however they spell them."""

import numpy as np
import pytest
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from tilesplat.splat import load_capture
from tilesplat.splat.datasets.video.load import load_footage

from support import rig
from support.captures import make_model, write_colmap, write_transforms

MODEL = make_model()
XYZ = dict(zip("xyz", MODEL.points.T, strict=True))
RGB = dict(zip(("red", "green", "blue"), MODEL.colors.T, strict=True))
PACKED = MODEL.colors.astype(np.uint32) @ np.array([1 << 16, 1 << 8, 1], np.uint32)


def write_cloud(path, properties=XYZ | RGB, element="vertex", **options):
    table = np.rec.fromarrays([*properties.values()], names=[*properties])
    PlyData([PlyElement.describe(table, element)], **options).write(path)


def assert_seeds(capture, points=MODEL.points):
    np.testing.assert_allclose(capture.points, points, atol=1e-5)
    np.testing.assert_array_equal(capture.point_colors, MODEL.colors)


def without_points(folder):
    (write_colmap(folder, MODEL) / "sparse/0/points3D.bin").unlink()


@pytest.mark.parametrize("write", [lambda folder: write_transforms(folder, MODEL), without_points])
@pytest.mark.parametrize("name", ["points3d.ply", "sparse_pc.ply", "PointCloud.ply", "fused.ply"])
def test_a_cloud_beside_a_capture_is_used_and_named(tmp_path, write, name):
    write(tmp_path)
    write_cloud(tmp_path / name)
    assert_seeds(capture := load_capture(tmp_path))
    assert capture.notes == (f"Using the seed points in {tmp_path / name}.",)


def test_a_cloud_beside_footage_is_used(tmp_path):
    (rig.write_panoptic(tmp_path, 1) / "init_pt_cld.npz").unlink()
    write_cloud(tmp_path / "points3d.ply")
    assert_seeds(load_footage(tmp_path).first)


@pytest.mark.parametrize("kind", ["trained scene", "random start", "not a PLY file"])
def test_results_of_runs_and_damaged_clouds_give_way_to_the_next_name(tmp_path, kind):
    write_transforms(tmp_path, MODEL)
    splats = XYZ | dict.fromkeys(["f_dc_0", "f_dc_1", "f_dc_2", "opacity", "scale_0"], XYZ["x"])
    grey = XYZ | dict.fromkeys(RGB, np.full(9, 127, np.uint8))
    write_cloud(tmp_path / "scene.ply", splats)
    write_cloud(first := tmp_path / "points3d.ply", splats if kind == "trained scene" else grey)
    if kind == "not a PLY file":
        first.write_text("junk")
    capture = load_capture(tmp_path)
    assert not len(capture.points) and kind in capture.notes[0]
    write_cloud(tmp_path / "sparse_pc.ply")
    assert_seeds(load_capture(tmp_path))


@pytest.mark.parametrize(
    ("properties", "options"),
    [
        (XYZ | {name[0]: value for name, value in RGB.items()}, {}),
        ({name.capitalize(): value for name, value in (XYZ | RGB).items()}, {}),
        (XYZ | {f"scalar_{name}": value.astype("f4") for name, value in RGB.items()}, {}),
        (XYZ | {name[0]: value / 255 for name, value in RGB.items()}, {"text": True}),
        (XYZ | {name[0]: value * np.uint16(257) for name, value in RGB.items()}, {}),
        (XYZ | {name: value.view(np.int8) for name, value in RGB.items()}, {}),
        (XYZ | {"rgb": PACKED.view(np.float32)}, {}),
        (XYZ | {"rgba": PACKED | 0xFF000000}, {"byte_order": ">"}),
        (XYZ | RGB, {"element": "point"}),
    ],
)
def test_properties_under_other_names_and_number_types(tmp_path, properties, options):
    write_transforms(tmp_path, MODEL, lambda document: document.update(ply_file_path="a.ply"))
    write_cloud(tmp_path / "a.ply", properties, **options)
    assert_seeds(load_capture(tmp_path))


def moved(rotation, scale=1.0, shift=(0, 0, 0)):
    model = make_model()
    model.points = scale * model.points @ rotation.T + shift
    for shot in model.shots:
        pose = np.linalg.inv(shot.world_to_camera)
        pose[:3] = np.column_stack(
            [rotation @ pose[:3, :3], scale * rotation @ pose[:3, 3] + shift]
        )
        shot.world_to_camera = np.linalg.inv(pose)
    return model


@pytest.mark.parametrize("has_images", [True, False])
def test_older_nerfstudio_data_has_its_models_points(tmp_path, has_images):
    old = moved(np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1.0]]))
    write_colmap(write_transforms(tmp_path, old), MODEL, at="colmap/sparse/0")
    if not has_images:
        for name in "images.bin", "cameras.bin":
            (tmp_path / "colmap/sparse/0" / name).unlink()
    assert_seeds(load_capture(tmp_path), old.points)


@pytest.mark.parametrize(
    ("seed", "at"), [*enumerate(["colmap/sparse/0", "colmap_text", "sparse/0"])]
)
def test_a_models_points_follow_its_cameras_however_a_converter_moved_them(tmp_path, seed, at):
    random = np.random.default_rng(seed)
    turn = Rotation.from_rotvec(random.normal(size=3)).as_matrix()
    converted = moved(turn, random.uniform(0.3, 3), random.normal(size=3))
    write_colmap(write_transforms(tmp_path, converted), MODEL, at=at, text=True)
    assert_seeds(load_capture(tmp_path / "transforms.json"), converted.points)


def test_a_model_of_other_cameras_gives_no_points(tmp_path):
    other = make_model()
    other.shots[0].world_to_camera[:3, 3] += 1
    write_colmap(write_transforms(tmp_path, MODEL), other, at="colmap_text")
    assert not len(load_capture(tmp_path).points)

"""Captures and footage, through the loaders and into a first training step."""

from functools import cache
from itertools import islice

import numpy as np
from PIL import Image, ImageCms
from scipy.spatial.transform import Rotation

from tilesplat.codec.cameras_json import given_cameras, read_cameras, write_cameras
from tilesplat.splat import Settings, Trainer, load_capture
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.datasets.lenses.models import LENS_MODELS
from tilesplat.splat.datasets.video.load import load_footage

from .. import containers
from ..case import Subject
from ..scenery import assert_finite, assert_usable_camera
from support.captures import make_model

WIDTH, HEIGHT = 16, 12
MODEL = make_model(3)
POSES = [shot.world_to_camera for shot in MODEL.shots]
NAMES = [shot.name for shot in MODEL.shots]
PIXELS = MODEL.shots[0].pixels[:HEIGHT, :WIDTH]
# Without the time of its making, which would change what a seed gives.
SRGB_PROFILE = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
SRGB_PROFILE[24:36] = bytes(12)
LENS_NAMES = [model.name for model in LENS_MODELS]
USUAL = {"f": 14.0, "fx": 14.0, "fy": 15.0, "cx": 8.0, "cy": 6.0, "w": 16.0, "h": 12.0}
USUAL |= {"omega": 0.9, "alpha": 0.6, "beta": 1.1}
KEYS = """
    fl_x fl_y cx cy w h k1 k2 k3 k4 k5 p1 p2 omega camera_model camera_angle_x camera_angle_y x_fov
    is_fisheye latlong equirectangular ftheta_p1 distortion_params mask_path ply_file_path file_path
    applied_transform train_filenames test_filenames frames test_frames up time applied_scale fx K
    transform_matrix_start fisheye_crop_radius white_transparent
"""
TRANSFORMS_WORDS = [*KEYS.split(), *LENS_NAMES, "FISHEYE624", "images/001", "/*", "//"]


@cache
def photo():
    return containers.image(PIXELS)


def photos():
    return {f"images/{name}": photo() for name in NAMES}


def frames():
    return {f"cam0{camera}/{frame}.png": photo() for camera in range(3) for frame in range(2)}


def lens(m):
    model = LENS_MODELS[m.pick(1, 1, m.random.randrange(len(LENS_MODELS)))]
    return model, {name: USUAL.get(name, 0.01) for name in model.parameters.split()}


def colmap_poses(m):
    turns = Rotation.from_matrix(np.array(POSES)[:, :3, :3]).as_quat(scalar_first=True)
    return np.hstack([m.array(turns), m.array(np.array(POSES)[:, :3, 3], 3)]).tolist()


def colmap_binary(m):
    model, values = lens(m)
    camera = m.pack("IiQQ", 7, LENS_MODELS.index(model), WIDTH, HEIGHT)
    camera += m.array(np.array([*values.values()]), 8).tobytes()
    images = [
        m.pack("I7dI", index, *pose, 7, weight=0.1)
        + m.bytes(m.text(name, weight=0.5).encode(errors="replace"), 0.3)
        + m.pack("xQ", index, weight=0.3)
        + bytes(24 * index)
        for index, (name, pose) in enumerate(zip(NAMES, colmap_poses(m), strict=True))
    ]
    points = [
        m.pack("Q3d3BdQ", index, *xyz, 9, 99, 199, 0.5, index % 3, weight=0.03)
        + bytes(8 * (index % 3))
        for index, xyz in enumerate(m.array(MODEL.points, 2))
    ]
    files = photos()
    for stem, records in ("cameras", [camera]), ("images", images), ("points3D", points):
        records = m.items(records, 0.5)
        files[f"sparse/0/{stem}.bin"] = m.bytes(m.pack("Q", len(records)) + b"".join(records))
    return files


def colmap_model(m, names, folder="sparse/0"):
    model, values = lens(m)
    cameras = [[7, model.name, WIDTH, HEIGHT, *m.array(np.array([*values.values()]), 3).tolist()]]
    images = []
    for index, (name, pose) in enumerate(zip(names, colmap_poses(m), strict=True)):
        images += [index, *pose, 7, name], [1.5, 2.5, -1] * index
    points = [[i, *xyz, 9, 99, 199, 0.5, 1, 0] for i, xyz in enumerate(MODEL.points.tolist())]
    files = {}
    for stem, rows in ("cameras", cameras), ("images", images), ("points3D", points):
        text = "".join(" ".join(map(str, row)) + "\n" for row in rows)
        text = f"# Number of records: {len(rows) // (1 + (stem == 'images'))}\n{text}"
        files[f"{folder}/{stem}.txt"] = m.text_file(text, LENS_NAMES)
    return files


def colmap_text(m):
    return photos() | colmap_model(m, NAMES)


def listing(names):
    matrices = [(np.linalg.inv(pose) * [1, -1, -1, 1]).tolist() for pose in POSES]
    return [{"file_path": n, "transform_matrix": t} for n, t in zip(names, matrices, strict=True)]


def transforms(m):
    model, values = lens(m)
    sized = {"w": WIDTH, "h": HEIGHT, "fl_x": 14.0, "fl_y": 15.0, "camera_model": model.name}
    entries, files = listing(photos()), photos()
    document = {**m.pick(values | sized, {"camera_angle_x": 0.9}), "frames": entries}
    match m.random.randrange(5):
        case 0:
            entries[1] |= sized | {"distortion_params": [0.1, 0.0, 0.0], "mask_path": "mask.png"}
            files["mask.png"] = photo()
        case 1:
            document |= {"train_filenames": [*files][:2], "test_filenames": [*files][2:]}
        case 2:
            document["applied_transform"] = POSES[0][:3].tolist()
            files["colmap/sparse/0/points3D.txt"] = b"1 1 2 3 9 9 9 0\n2 0 0 1 9 9 9 0\n"
        case 3:
            test = {**document, "frames": [entries.pop()]}
            files["transforms_test.json"] = m.json(test, TRANSFORMS_WORDS, 2)
    return files | {"transforms.json": m.json(document, TRANSFORMS_WORDS)}


def plain_transforms(m, names, **more):
    document = {"w": WIDTH, "h": HEIGHT, "fl_x": 14.0, "frames": listing(names), **more}
    return {"transforms.json": m.json(document, weight=0)}


def seed_ply(m):
    vertex = dict(zip("xyz", MODEL.points.T, strict=True))
    names, kind = m.pick(
        ("red green blue", "u1"), ("red green blue", "f4"), ("f_dc_0 f_dc_1 f_dc_2", "f4")
    )
    vertex |= dict(zip(names.split(), MODEL.colors.T.astype(kind), strict=True))
    face = {"vertex_indices": np.array([[0, 1, 2]], np.int32)}
    elements = m.pick({"vertex": vertex}, {"vertex": vertex, "face": face})
    files = photos() | plain_transforms(m, photos(), ply_file_path="seeds.ply")
    return files | {"seeds.ply": containers.ply(m, elements)}


def photo_files(m):
    """Pillow decodes them. What is on trial is how its answers are taken."""
    (tags := Image.Exif())[274] = m.pick(1, 3, 6)
    kind, pixels = m.pick(
        *(("JPEG", PIXELS), ("PNG", np.dstack([PIXELS, PIXELS[..., 0]]))),
        *(("PNG", PIXELS[..., 0] * np.uint16(257)), ("WEBP", PIXELS)),
    )
    exif = m.bytes(tags.tobytes())
    profile = m.pick(None, m.bytes(bytes(SRGB_PROFILE), 4))
    exif = exif if kind == "JPEG" else tags
    content = containers.image(pixels, kind, exif=exif, icc_profile=profile)
    return photos() | plain_transforms(m, photos()) | {"images/001.png": m.bytes(content, 4)}


def poses_bounds(m):
    rows = []
    for pose in POSES:
        right, down, forward, position = np.linalg.inv(pose)[:3].T
        columns = down, right, -forward, position, (HEIGHT, WIDTH, 14)
        rows.append([*np.column_stack(columns).ravel(), 1, 9])
    return {"poses_bounds.npy": containers.npy(m, np.array(rows))}


def panoptic(m):
    files = {f"ims/{name}": content for name, content in frames().items()}
    lenses = m.array(np.array([[[14.0, 0, 8], [0, 14, 6], [0, 0, 1]]] * 3)).tolist()
    poses = m.array(np.array(POSES)).tolist()
    for split, own in ("train", slice(2)), ("test", slice(2, 3)):
        meta = {"w": WIDTH, "h": HEIGHT, "k": [lenses[own]] * 2, "w2c": [poses[own]] * 2}
        meta["fn"] = [[f"cam0{i}/{frame}.png" for i in range(3)][own] for frame in range(2)]
        meta |= m.pick({}, {"cam_id": [[0, 1, 2][own]] * 2})
        files[f"{split}_meta.json"] = m.json(meta, weight=16 if split == "train" else 4)
    cloud = containers.npy(m, np.hstack([MODEL.points, MODEL.colors / 255]))
    return files | {"init_pt_cld.npz": containers.zipped(m, {"data.npy": cloud})}


def posed_footage(m):
    names = [f"cam0{camera}{m.pick('.png', '/0.png')}" for camera in range(3)]
    if m.pick(True, False):
        return frames() | colmap_model(m, names)
    return frames() | {"transforms.json": m.json({"fl_x": 14.0, "frames": listing(names)})}


def use_capture(folder, random):
    if random.random() < 0.1:  # as --cameras takes it
        for named in given_cameras(folder, (0, 0, 0))[1]:
            assert_usable_camera(named.camera)
        return
    options = {"downscale": random.choice([1, 1, 1.7]), "hold_out": random.random() < 0.3}
    train_on(load_capture(folder, **options), folder, random)


def use_footage(folder, random):
    footage = load_footage(folder, hold_out=random.random() < 0.3)
    for views in footage.frames(1):
        assert len(views) == len(footage.first.views)
    train_on(footage.first, folder, random)


def train_on(capture, folder, random):
    assert capture.training_views
    assert_finite(capture.points, capture.origin, capture.up)
    for view in capture.views:
        assert_usable_camera(view.camera)
        assert view.pixels.shape[:2] == (view.camera.height, view.camera.width)
    if random.random() < 0.3:
        write_cameras(folder / "cameras.json", capture.views)
        assert len(read_cameras(folder / "cameras.json")) == len(capture.views)
    if random.random() < (0.1 if len(capture.points) else 0.02):  # estimating seeds is slow
        trainer = Trainer(capture, Settings(steps=9, max_gaussians=30), backend=CpuBackend())
        assert len(list(islice(trainer.steps(), 2))) == 2
        assert_finite(trainer.scene().means)


SUBJECTS = (
    Subject("colmap-binary", colmap_binary, use_capture),
    Subject("colmap-text", colmap_text, use_capture),
    Subject("transforms", transforms, use_capture, share=2),
    Subject("llff", lambda m: photos() | poses_bounds(m), use_capture, share=0.5),
    Subject("seed-ply", seed_ply, use_capture),
    Subject("photos", photo_files, use_capture, share=0.5),
    Subject("panoptic", panoptic, use_footage, share=1.5),
    Subject("neural-video", lambda m: frames() | poses_bounds(m), use_footage, share=0.5),
    Subject("posed-footage", posed_footage, use_footage),
)

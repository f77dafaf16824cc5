import struct

import numpy as np
import pytest

from tilesplat.splat import load_capture
from tilesplat.splat.datasets.formats import read_reconstruction


def observations(images_file):
    """Photo name to rows of x, y and point id, and the point ids in file order."""
    points_file = images_file.with_stem("points3D")
    if images_file.suffix == ".txt":
        lines, points = (
            [line.split() for line in path.read_text().splitlines() if not line.startswith("#")]
            for path in (images_file, points_file)
        )
        pairs = zip(lines[::2], lines[1::2], strict=True)
        seen = {pose[-1]: np.array(row, float).reshape(-1, 3) for pose, row in pairs}
        return seen, [int(point[0]) for point in points]
    seen, ids, raw, offset = {}, [], images_file.read_bytes(), 8
    while offset < len(raw):
        end = raw.index(b"\0", offset + 64)
        rows = np.frombuffer(raw, "f8,f8,i8", struct.unpack_from("<Q", raw, end + 1)[0], end + 9)
        seen[raw[offset + 64 : end].decode()] = np.column_stack([rows[f"f{i}"] for i in range(3)])
        offset = end + 9 + rows.nbytes
    raw, offset = points_file.read_bytes(), 8
    while offset < len(raw):
        point_id, track = struct.unpack_from("<Q35xQ", raw, offset)
        ids.append(point_id)
        offset += 51 + 8 * track
    return seen, ids


@pytest.mark.parametrize(
    ("name", "photos", "points"),
    [
        ("bonsai", 291, 90474),
        ("odd/simple_radial", 7, 699),
        ("odd/rigs_frames_opencv", 13, 3550),
        ("odd/text_rigs_frames", 10, 2312),
        ("odd/text_simple_radial", 150, 15053),
    ],
)
def test_points_of_real_models_reproject_onto_their_observations(data, name, photos, points):
    model = read_reconstruction(data / name, [])
    assert (len(model.photos), len(model.points)) == (photos, points)
    seen, ids = observations(model.source)
    row_of = {point_id: row for row, point_id in enumerate(ids)}
    for photo in model.photos[::5]:
        observed = seen[photo.name][seen[photo.name][:, 2] >= 0]
        world = model.points.positions[[row_of[int(i)] for i in observed[:, 2]]]
        local = world @ photo.world_to_camera[:3, :3].T + photo.world_to_camera[:3, 3]
        lens = photo.lens
        x, y = lens.distortion.apply(*(local[:, :2] / local[:, 2:]).T)
        pixels = np.column_stack([lens.fx * x + lens.cx, lens.fy * y + lens.cy])
        assert np.median(np.linalg.norm(pixels - observed[:, :2], axis=1)) < 1.5


def test_real_transforms_files_parse(data):
    nerfstudio = read_reconstruction(data / "odd/nerfstudio", [])
    assert (len(nerfstudio.photos), len(nerfstudio.points)) == (111, 28162)
    centre = np.append(np.median(nerfstudio.points.positions, axis=0), 1)
    assert np.mean([(p.world_to_camera @ centre)[2] > 0 for p in nerfstudio.photos]) > 0.9
    rig = read_reconstruction(data / "odd/per_frame_intrinsics", [])
    assert (len(rig.photos), len({photo.lens for photo in rig.photos})) == (42, 2)


@pytest.mark.parametrize(
    ("name", "training", "held_out", "shape"),
    [
        ("bonsai", 254, 37, (133, 200, 3)),
        ("fox", 43, 7, (480, 270, 3)),
        ("lego", 40, 8, (100, 100, 4)),
        ("odd/simple_radial", 6, 1, (180, 320, 3)),
    ],
)
def test_real_captures_load(data, name, training, held_out, shape):
    capture = load_capture(data / name, downscale=4, hold_out=True)
    assert (len(capture.training_views), len(capture.held_out_views)) == (training, held_out)
    assert {view.pixels.shape for view in capture.views} == {shape}
    assert capture.origin == (0, 0, 0)

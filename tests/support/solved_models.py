"""COLMAP models with tracks, made from known cameras and points, and kept as a solve keeps them."""

import json
import struct

import numpy as np
from scipy.spatial.transform import Rotation

WIDTH, HEIGHT, FOCAL, NOISE = 1000, 750, 850.0, 0.3


def heading(yaw, pitch=0.0, roll=0.0):
    """Camera to world, from degrees. It starts looking along +z, with +y down."""
    return Rotation.from_euler("YXZ", [yaw, pitch, roll], degrees=True).as_matrix()


def project(camera, points, focal=FOCAL):
    """The pixels, and which of them are in the picture."""
    x, y, z = ((points - camera[1]) @ camera[0]).T
    pixels = focal * np.column_stack([x / z, y / z]) + (WIDTH / 2, HEIGHT / 2)
    return pixels, (z > 0) & (pixels > 0).all(1) & (pixels < (WIDTH, HEIGHT)).all(1)


def write_model(folder, cameras, points, allowed=True, focal=FOCAL):
    """A camera is its heading and its centre. `allowed` [N, P] limits what each one matches."""
    random = np.random.default_rng(0)
    pixels, seen = map(np.array, zip(*(project(c, points, focal) for c in cameras), strict=True))
    seen &= allowed
    seen &= seen.sum(0) > 1
    folder.mkdir(parents=True)
    lens = struct.pack("<QIiQQ4d", 1, 1, 2, WIDTH, HEIGHT, focal, WIDTH / 2, HEIGHT / 2, 0)
    (folder / "cameras.bin").write_bytes(lens)
    images = [struct.pack("<Q", len(cameras))]
    for shot, (turn, centre) in enumerate(cameras):
        pose = *np.roll(Rotation.from_matrix(turn.T).as_quat(), 1), *(-turn.T @ centre)
        images += [struct.pack("<I7dI", shot + 1, *pose, 1), f"{shot}.jpg\0".encode()]
        images.append(struct.pack("<Qddq", seen[shot].sum() + 1, 1, 1, -1))
        found = pixels[shot] + random.normal(0, NOISE, pixels[shot].shape)
        images += [struct.pack("<ddq", *found[p], 3 * p + 1) for p in np.flatnonzero(seen[shot])]
    (folder / "images.bin").write_bytes(b"".join(images))
    kept, places = np.flatnonzero(seen.any(0)), seen.cumsum(1)
    records = [struct.pack("<Q", len(kept))]
    for p in kept:
        shots = np.flatnonzero(seen[:, p])
        records.append(struct.pack("<Q3d3BdQ", 3 * p + 1, *points[p], 9, 9, 9, NOISE, len(shots)))
        records += [struct.pack("<II", shot + 1, places[shot, p]) for shot in shots]
    (folder / "points3D.bin").write_bytes(b"".join(records))
    return folder


def keep_as_1_0_did(capture, inputs, registered):
    """Adds the images/ and the solve.json of a capture whose model has not been judged."""
    (capture / "images").mkdir()
    for name, path in list(inputs.files.items())[:registered]:
        (capture / "images" / name).write_bytes(path.read_bytes())
    record = {"version": 1, "source": "photos", "stamp": inputs.stamp(), "digest": ""}
    record |= {"shots": len(inputs.files), "registered": registered, "unregistered": {}}
    record |= {"points": 500, "reprojection_error": 0.3, "mapper": "global", "seconds": 9}
    (capture / "solve.json").write_text(json.dumps(record | {"notes": []}))

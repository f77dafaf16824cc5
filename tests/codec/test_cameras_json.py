import json

import numpy as np

from tilesplat.codec import write_cameras
from tilesplat.splat import load_capture

from support.captures import make_model, write_colmap


def test_entries_hold_camera_to_world_poses_photos_and_the_split(tmp_path):
    model = make_model(2)
    model.shots[1].name = "café 庭.png"
    capture = load_capture(write_colmap(tmp_path, model), hold_out=True)
    write_cameras(tmp_path / "cameras.json", capture.views)
    entries = json.loads((tmp_path / "cameras.json").read_bytes())
    for index, (entry, shot) in enumerate(zip(entries, model.shots, strict=True)):
        camera_to_world = np.column_stack([entry.pop("rotation"), entry.pop("position")])
        expected = np.linalg.inv(shot.world_to_camera)[:3]
        np.testing.assert_allclose(camera_to_world, expected, atol=1e-12)
        assert entry == {
            **dict(id=index, img_name=shot.name, width=40, height=30, fx=50, fy=52, cx=19, cy=16),
            **dict(photo=str(tmp_path / "images" / shot.name), held_out=index == 0),
        }

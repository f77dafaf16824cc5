"""From a model of the working copies to one of the photos themselves."""

import numpy as np
import pycolmap

from ..job import Shot


def full_size_model(small: pycolmap.Reconstruction, shots: list[Shot]) -> pycolmap.Reconstruction:
    model = pycolmap.Reconstruction()
    for number in sorted(small.reg_image_ids()):
        image, shot = small.image(number), shots[number - 1]
        if not model.exists_camera(image.camera_id):
            model.add_camera_with_trivial_rig(_enlarged(small.camera(image.camera_id), shot))
        keypoints = np.array([point.xy for point in image.points2D]) / shot.scale
        named = pycolmap.Image(shot.name, keypoints, image.camera_id, number)
        model.add_image_with_trivial_frame(named, image.cam_from_world())
    for number in sorted(small.point3D_ids()):
        point = small.point3D(number)
        model.add_point3D(point.xyz, point.track, point.color)
    model.update_point_3d_errors()
    return model


def _enlarged(camera: pycolmap.Camera, shot: Shot) -> pycolmap.Camera:
    params = np.array(camera.params)
    params[camera.focal_length_idxs() + camera.principal_point_idxs()] /= shot.scale
    size = {"width": shot.optics.width, "height": shot.optics.height}
    return pycolmap.Camera(camera_id=camera.camera_id, model=camera.model, params=params, **size)

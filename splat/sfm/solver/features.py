"""Fills a COLMAP database with cameras, shots and SIFT features. Shot i has the id i + 1."""

from collections import Counter

import pycolmap

from ..job import COPIES, Job, Shot, copy_size
from . import Report

DATABASE = "database.db"
MAX_FEATURES = 4096  # matching a pair costs the square of this
CONTRAST = 0.004  # under COLMAP's default, so that plain indoor walls give features too
GUESSED_FOCAL = 1.0  # of the longer side; phones are near 0.8, and cameras near 1.2
SHOTS_FOR_TWO_TERMS = 8  # with fewer, a second term of distortion fits noise
BATCH = 6  # shots for each thread between reports


def extract_features(job: Job, report: Report) -> None:
    _list_shots(job.shots)
    options = pycolmap.FeatureExtractionOptions(num_threads=job.threads)
    options.sift.first_octave = 0  # the working copies are at the size to search already
    options.sift.peak_threshold = CONTRAST
    options.sift.max_num_features = MAX_FEATURES
    copies, batch = [shot.copy for shot in job.shots], BATCH * job.threads
    for first in range(0, len(copies), batch):
        report("Finding features", first, len(copies))
        names = copies[first : first + batch]
        pycolmap.extract_features(DATABASE, COPIES, names, extraction_options=options)
    report("Finding features", len(copies), len(copies))


def _list_shots(shots: list[Shot]) -> None:
    counts = Counter(shot.optics for shot in shots)
    ids = {optics: number for number, optics in enumerate(counts, start=1)}
    with pycolmap.Database.open(DATABASE) as database, pycolmap.DatabaseTransaction(database):
        for optics, shot in {shot.optics: shot for shot in shots}.items():
            camera = _camera(ids[optics], shot, counts[optics])
            database.write_camera(camera, use_camera_id=True)
            rig = pycolmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        for number, shot in enumerate(shots, start=1):
            image = pycolmap.Image(name=shot.copy, camera_id=ids[shot.optics], image_id=number)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=number, rig_id=image.camera_id)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)


def _camera(number: int, shot: Shot, sharers: int) -> pycolmap.Camera:
    optics, scale = shot.optics, shot.scale
    model = "RADIAL" if sharers >= SHOTS_FOR_TWO_TERMS else "SIMPLE_RADIAL"
    focal = optics.focal or GUESSED_FOCAL * max(optics.width, optics.height)
    size = copy_size(optics, scale)
    camera = pycolmap.Camera.create_from_model_name(number, model, focal * scale, *size)
    camera.principal_point_x = optics.width * scale / 2
    camera.principal_point_y = optics.height * scale / 2
    camera.has_prior_focal_length = optics.focal is not None
    return camera

"""Fills a COLMAP database with cameras, images and SIFT features. Image i has the id i + 1."""

from collections import Counter

import pycolmap

from ...notes import OnProgress
from ..protocol import COPIES, InputImage, Job, copy_size

DATABASE = "database.db"
MAX_FEATURES = 4096  # matching a pair costs the square of this
CONTRAST = 0.004  # under COLMAP's default, so that plain indoor walls give features too
GUESSED_FOCAL = 1.0  # of the longer side; phones are near 0.8, and cameras near 1.2
IMAGES_FOR_TWO_TERMS = 8  # with fewer, a second term of distortion fits noise
BATCH = 6  # images for each thread between reports


def extract_features(job: Job, on_progress: OnProgress) -> None:
    _list_images(job.images)
    options = pycolmap.FeatureExtractionOptions(num_threads=job.threads)
    options.sift.first_octave = 0  # the working copies are at the size to search already
    options.sift.peak_threshold = CONTRAST
    options.sift.max_num_features = MAX_FEATURES
    copies, batch = [entry.copy for entry in job.images], BATCH * job.threads
    for first in range(0, len(copies), batch):
        on_progress("Finding features", first, len(copies))
        names = copies[first : first + batch]
        pycolmap.extract_features(DATABASE, COPIES, names, extraction_options=options)
    on_progress("Finding features", len(copies), len(copies))


def _list_images(images: list[InputImage]) -> None:
    counts = Counter(entry.prior for entry in images)
    ids = {prior: number for number, prior in enumerate(counts, start=1)}
    with pycolmap.Database.open(DATABASE) as database, pycolmap.DatabaseTransaction(database):
        for prior, entry in {entry.prior: entry for entry in images}.items():
            camera = _camera(ids[prior], entry, counts[prior])
            database.write_camera(camera, use_camera_id=True)
            rig = pycolmap.Rig(rig_id=camera.camera_id)
            rig.add_ref_sensor(camera.sensor_id)
            database.write_rig(rig, use_rig_id=True)
        for number, entry in enumerate(images, start=1):
            image = pycolmap.Image(name=entry.copy, camera_id=ids[entry.prior], image_id=number)
            database.write_image(image, use_image_id=True)
            frame = pycolmap.Frame(frame_id=number, rig_id=image.camera_id)
            frame.add_data_id(image.data_id)
            database.write_frame(frame, use_frame_id=True)


def _camera(number: int, entry: InputImage, sharers: int) -> pycolmap.Camera:
    prior, scale = entry.prior, entry.scale
    model = "RADIAL" if sharers >= IMAGES_FOR_TWO_TERMS else "SIMPLE_RADIAL"
    focal = prior.focal or GUESSED_FOCAL * max(prior.width, prior.height)
    size = copy_size(prior, scale)
    camera = pycolmap.Camera.create_from_model_name(number, model, focal * scale, *size)
    camera.principal_point_x = prior.width * scale / 2
    camera.principal_point_y = prior.height * scale / 2
    camera.has_prior_focal_length = prior.focal is not None
    return camera

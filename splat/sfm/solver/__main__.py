"""Solves the job in the working directory. Progress is a line of JSON each on standard output."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import msgspec
import numpy as np
import pycolmap

from ..protocol import JOB_FILE, MODEL, OUTCOME_FILE, InputImage, Job, Outcome
from .features import DATABASE, extract_features
from .mapping import agreement_of, failures, map_images
from .matching import match_images


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    pycolmap.logging.logtostderr = True  # and not to files in the temporary folder
    pycolmap.set_random_seed(0)
    job = msgspec.json.decode(Path(JOB_FILE).read_bytes(), type=Job)
    extract_features(job, _print_progress)
    with pycolmap.Database.open(DATABASE) as database:
        graph = match_images(database, job.threads, _print_progress)
    model, mapper = map_images(graph, job.threads, _print_progress)
    outcome = Outcome({job.images[i].name: why for i, why in failures(graph, model).items()})
    if model is not None:
        contradicted = [job.images[i].name for i in agreement_of(model).contradicted]
        model = _full_size_model(model, job.images)
        Path(MODEL).mkdir()
        model.write_binary(MODEL)
        error = model.compute_mean_reprojection_error()
        outcome = Outcome(outcome.failures, model.num_points3D(), error, mapper, contradicted)
    Path(OUTCOME_FILE).write_bytes(msgspec.json.encode(outcome))


def _full_size_model(
    small: pycolmap.Reconstruction, images: list[InputImage]
) -> pycolmap.Reconstruction:
    """Converts a model of the working copies into one of the photos themselves."""
    model = pycolmap.Reconstruction()
    for number in sorted(small.reg_image_ids()):
        image, entry = small.image(number), images[number - 1]
        if not model.exists_camera(image.camera_id):
            model.add_camera_with_trivial_rig(_enlarged(small.camera(image.camera_id), entry))
        keypoints = np.array([point.xy for point in image.points2D]) / entry.scale
        named = pycolmap.Image(entry.name, keypoints, image.camera_id, number)
        model.add_image_with_trivial_frame(named, image.cam_from_world())
    for number in sorted(small.point3D_ids()):
        point = small.point3D(number)
        model.add_point3D(point.xyz, point.track, point.color)
    model.update_point_3d_errors()
    return model


def _enlarged(camera: pycolmap.Camera, entry: InputImage) -> pycolmap.Camera:
    params = np.array(camera.params)
    params[camera.focal_length_idxs() + camera.principal_point_idxs()] /= entry.scale
    size = {"width": entry.prior.width, "height": entry.prior.height}
    return pycolmap.Camera(camera_id=camera.camera_id, model=camera.model, params=params, **size)


def _print_progress(stage: str, done: int, total: int) -> None:
    print(json.dumps([stage, done, total]), flush=True)


def _leave_with_parent() -> None:
    """Standard input ends when the parent does, even if that is killed outright."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()

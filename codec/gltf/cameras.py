"""The camera that a document's scene is meant to be seen from."""

import math

import numpy as np

from ...splat.camera import Camera
from ...splat.rendering.framing import HEIGHT, WIDTH, centred_camera
from ...splat.transform import axis_signs
from ..interchange.details import usable_details
from .container import Glb
from .document import AXES
from .nodes import placed_nodes

_CAMERA_AXES = "RUB"  # a glTF camera looks along its own -z
_WIDEST = 16  # aspect ratio


def first_camera(glb: Glb) -> Camera | None:
    """The first perspective one in the default scene, in PLY's axes."""
    for node, matrix in placed_nodes(glb):
        if node.camera is None:
            continue
        lens = glb.item(glb.document.cameras, node.camera, "camera").perspective
        to_world = axis_signs(AXES) @ matrix[:3]
        lengths = np.linalg.norm(to_world[:, :3], axis=0)
        if lens is None or not 1e-6 < lens.yfov < math.pi or not lengths.all():
            continue
        pose = np.eye(4)
        pose[:3, :3] = (to_world[:, :3] / lengths @ axis_signs(_CAMERA_AXES)).T
        pose[:3, 3] = -pose[:3, :3] @ to_world[:, 3]
        aspect = min(max(lens.aspect_ratio or WIDTH / HEIGHT, 1 / _WIDEST), _WIDEST)
        camera = centred_camera(pose, lens.yfov, round(HEIGHT * aspect), HEIGHT)
        return usable_details(glb.path, {"home": camera}).get("home")
    return None

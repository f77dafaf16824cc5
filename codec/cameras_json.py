"""cameras.json: the original 3DGS camera list, plus what it takes to draw the views again."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ..splat.atomic import atomic_file
from ..splat.captures.capture import View


def write_cameras(path: str | os.PathLike[str], views: Iterable[View]) -> None:
    """Writes a camera to a line, atomically, in the coordinates of the scene's means."""
    lines = [json.dumps(_entry(*numbered), ensure_ascii=False) for numbered in enumerate(views)]
    text = "[\n" + ",\n".join(lines) + "\n]\n"
    with atomic_file(Path(path)) as file:
        file.write(text.encode("utf-8", "backslashreplace"))  # file names need not be Unicode


def _entry(index: int, view: View) -> dict[str, object]:
    camera = view.camera
    return {
        "id": index,
        "img_name": view.name,
        "width": int(camera.width),
        "height": int(camera.height),
        "position": camera.position.tolist(),
        "rotation": camera.rotation.T.tolist(),
        "fx": float(camera.fx),
        "fy": float(camera.fy),
        "cx": float(camera.cx),
        "cy": float(camera.cy),
        "photo": str(view.path.absolute()),
        "held_out": view.held_out,
    }

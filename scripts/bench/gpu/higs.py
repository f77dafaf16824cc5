"""The HiGS renderer of gsplat's main branch, as a peer.

Its package has the name of gsplat's release, so it runs in a process of its own. The scenes, the
cameras and the float32 pictures that it is compared with go there as files.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....splat import Gaussians
from ....splat.errors import InputError
from .subjects import Subject
from .timing import WARM_UP_PASSES

CHILD = Path(__file__).with_name("higs_child.py")
_REMEDY = "Name a Python that has gsplat's main branch installed, or a folder that holds it."


class Higs:
    def __init__(self, place: Path) -> None:
        """`place` is a Python, or a folder to put first on this one's path."""
        self._python, self._environment = str(place.absolute()), dict(os.environ)
        if (place / "gsplat" / "experimental").is_dir():
            path = [self._python, *filter(None, [os.environ.get("PYTHONPATH")])]
            self._python, self._environment["PYTHONPATH"] = sys.executable, os.pathsep.join(path)
        elif not (place.is_file() and os.access(place, os.X_OK)):
            raise InputError(place, "it is no program, and has no gsplat/experimental.", _REMEDY)

    def columns(
        self, subjects: Sequence[Subject], picture_of: Callable[[Subject], Tensor], rounds: int
    ) -> list[dict[str, Any]]:
        """Returns HiGS's figures for each subject. `picture_of` draws one from its last camera."""
        with tempfile.TemporaryDirectory() as temporary:
            folder, scenes = Path(temporary), {}
            for number, subject in enumerate(subjects):
                if (scene := subject.scene) not in scenes:
                    scenes[scene] = f"scene-{number}.npz", scene.sh_degree, []
                    _write_scene(folder / scenes[scene][0], scene)
                scenes[scene][2].append(_views_name(number))
                _write_views(folder / _views_name(number), subject, picture_of(subject))
            request = {"scenes": list(scenes.values()), "passes": [WARM_UP_PASSES, rounds]}
            (folder / "request.json").write_text(json.dumps(request))
            results = self._run(folder)
        names = map(_views_name, range(len(subjects)))
        return [_best([result for result in results if result["views"] == name]) for name in names]

    def _run(self, folder: Path) -> list[dict[str, Any]]:
        torch.cuda.empty_cache()
        command = [self._python, "-P", CHILD, folder]
        ended = subprocess.run(
            command, env=self._environment, capture_output=True, text=True, check=False
        )
        if ended.returncode:
            said = ended.stderr.strip().splitlines() or [f"exit code {ended.returncode}"]
            raise InputError("--higs", f"its process failed: {said[-1]}.", _REMEDY)
        return json.loads((folder / "results.json").read_text())


def _views_name(number: int) -> str:
    return f"views-{number}.npz"


def _write_scene(path: Path, scene: Gaussians) -> None:
    quats = torch.nn.functional.normalize(scene.quats)
    tensors = scene.means, quats, scene.scales, scene.opacities, scene.sh
    np.savez(path, *(tensor.numpy() for tensor in tensors))


def _write_views(path: Path, subject: Subject, picture: Tensor) -> None:
    viewmats = np.array([camera.world_to_camera for camera in subject.cameras], np.float32)
    intrinsics = np.array([camera.intrinsics for camera in subject.cameras], np.float32)
    np.savez(path, viewmats=viewmats, intrinsics=intrinsics, picture=picture[0].cpu().numpy())


def _best(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns its fastest settings with whole harmonics, and its fastest with compressed ones."""
    whole = [result for result in results if result["SH"] == "none"]
    lossy = [result for result in results if result["SH"] != "none"]
    columns = {}
    for who, tried in ("HiGS", whole), ("HiGS, lossy SH", lossy):
        if best := min(tried, key=itemgetter("ms"), default=None):
            columns |= {f"{who} ({unit})": best[unit] for unit in ("ms", "MB", "dB")}
            columns[f"{who} (tile, SH)"] = f"{best['tile']}, {best['SH']}"
    return columns

"""The scene model, cameras, captures and the trainer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .camera import Camera
    from .datasets.capture import Capture, View
    from .datasets.load import load_capture
    from .datasets.video.load import load_footage
    from .dynamic.trainer import VideoTrainer
    from .gaussians import Gaussians
    from .mesh.extract import extract_mesh
    from .mesh.records import Mesh
    from .picture import Picture
    from .rendering.evaluation import Evaluation, evaluate
    from .rendering.render import render
    from .sfm.solve import SolvedCapture, solve_poses
    from .train.densify.operations import Densifier, Round
    from .train.densify.strategies import DefaultStrategy, MCMCStrategy, Strategy
    from .train.hyperparameters import Hyperparameters
    from .train.settings import Settings
    from .train.trainer import Progress, Trainer

__all__ = [
    "Camera",
    "Capture",
    "DefaultStrategy",
    "Densifier",
    "Evaluation",
    "Gaussians",
    "Hyperparameters",
    "InputError",
    "MCMCStrategy",
    "Mesh",
    "Picture",
    "Progress",
    "Round",
    "Settings",
    "SolvedCapture",
    "Strategy",
    "Trainer",
    "VideoTrainer",
    "View",
    "evaluate",
    "extract_mesh",
    "load_capture",
    "load_footage",
    "render",
    "solve_poses",
]

# Imported on first use, so that a command can catch InputError without waiting for torch.
_MODULES = {
    "Camera": ".camera",
    "Capture": ".datasets.capture",
    "Evaluation": ".rendering.evaluation",
    "Gaussians": ".gaussians",
    "DefaultStrategy": ".train.densify.strategies",
    "MCMCStrategy": ".train.densify.strategies",
    "Strategy": ".train.densify.strategies",
    "Densifier": ".train.densify.operations",
    "Round": ".train.densify.operations",
    "Hyperparameters": ".train.hyperparameters",
    "Mesh": ".mesh.records",
    "Picture": ".picture",
    "Progress": ".train.trainer",
    "Settings": ".train.settings",
    "SolvedCapture": ".sfm.solve",
    "Trainer": ".train.trainer",
    "VideoTrainer": ".dynamic.trainer",
    "View": ".datasets.capture",
    "evaluate": ".rendering.evaluation",
    "extract_mesh": ".mesh.extract",
    "load_capture": ".datasets.load",
    "load_footage": ".datasets.video.load",
    "render": ".rendering.render",
    "solve_poses": ".sfm.solve",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""The scene model, cameras, captures and the trainer."""

from typing import TYPE_CHECKING

from .exports import export_lazily

if TYPE_CHECKING:
    from .camera import Camera as Camera
    from .datasets.capture import Capture as Capture
    from .datasets.capture import View as View
    from .datasets.load import load_capture as load_capture
    from .datasets.video.load import load_footage as load_footage
    from .dynamic.trainer import VideoTrainer as VideoTrainer
    from .errors import InputError as InputError
    from .gaussians import Gaussians as Gaussians
    from .mesh.extract import extract_mesh as extract_mesh
    from .mesh.records import Mesh as Mesh
    from .picture import Picture as Picture
    from .rendering.evaluation import Evaluation as Evaluation
    from .rendering.evaluation import evaluate as evaluate
    from .rendering.render import render as render
    from .sfm.solve import SolvedCapture as SolvedCapture
    from .sfm.solve import solve_poses as solve_poses
    from .train.densify.operations import Densifier as Densifier
    from .train.densify.operations import Round as Round
    from .train.densify.strategies import DefaultStrategy as DefaultStrategy
    from .train.densify.strategies import MCMCStrategy as MCMCStrategy
    from .train.densify.strategies import Strategy as Strategy
    from .train.hyperparameters import Hyperparameters as Hyperparameters
    from .train.settings import Settings as Settings
    from .train.trainer import Progress as Progress
    from .train.trainer import Trainer as Trainer

export_lazily(__name__)

"""Short runs for the trainer's tests."""

from statistics import fmean

from tilesplat.splat import Settings, Trainer
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.backends.step import SurfaceWeights
from tilesplat.splat.rendering.evaluation import score
from tilesplat.splat.rendering.renderer import Renderer

# Every term is strong enough to show in a single step.
SURFACE = SurfaceWeights(
    spread=0.1,
    tolerance=0.05,
    edge=0.15,
    normal=0.6,
    solid=0.3,
    flatten=0.3,
    shrink=0.4,
    widest=1.5,
    harden=0.3,
)


def train(capture, start=None, backend=None, **settings):
    trainer = Trainer(capture, Settings(**settings), start, backend=backend or CpuBackend())
    for _ in trainer.steps():
        pass
    return trainer


def psnr(trainer, views=None):
    renderer = Renderer(trainer.scene(), get_backend("cpu"), trainer.state.near_plane)
    return fmean(score(renderer, view).psnr for view in views or trainer.capture.held_out_views)


def same_scene(a, b):
    names = "means", "quats", "log_scales", "logit_opacities", "sh"
    return all(getattr(a, name).equal(getattr(b, name)) for name in names)

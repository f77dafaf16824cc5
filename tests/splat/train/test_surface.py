"""The surface loss on shapes whose answer is known, its fused forms, and runs that use it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tilesplat.raster.cpu.machine import instruction_sets, make_machine
from tilesplat.scripts.bench.meshes import distances_to_truth
from tilesplat.splat import Settings, Trainer
from tilesplat.splat.backends import parameters as fields
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.losses.surface import surface_loss
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.backends.selfcheck import random_params_and_steps, run_step
from tilesplat.splat.camera import Camera
from tilesplat.splat.mesh.depth_maps import CLEAR, DepthMap
from tilesplat.splat.train.checkpoint import read_checkpoint, write_checkpoint

from support.cards import CARDS, make_card
from support.training import SURFACE, disagreement, psnr, train

CAMERA = Camera(np.eye(4), 30.0, 34.0, 9.0, 8.0, 20, 14)
NONE = SURFACE._replace(spread=0, tolerance=0.01, edge=1e9, normal=0, solid=0)


def wall(normal, distance, drawn_normal=None):
    """The channels of an opaque plane."""
    y, x = np.indices((CAMERA.height, CAMERA.width)) + 0.5
    nearness = CAMERA.rays(np.stack([x, y], 2)) @ normal / distance
    normals = [np.full_like(x, part) for part in drawn_normal or normal]
    return torch.tensor(np.stack([nearness, nearness**2, *normals], 2))


def loss_of(blended, alpha=1.0, **weights):
    ones = torch.ones_like(blended[..., 0])
    layers = alpha * blended, (1 - alpha) * ones, ones
    return surface_loss(*layers, CAMERA, NONE._replace(**weights)).item()


@pytest.mark.parametrize("distance", [1e-3, 1, 1e4])
def test_a_slanted_plane_costs_nothing_and_each_fault_costs_alike_at_any_scale(distance):
    slant = (0.48, -0.6, 0.64)
    assert loss_of(wall(slant, distance), spread=1, normal=1, solid=1) == pytest.approx(0, abs=1e-9)
    layered = (wall(slant, distance / 1.01) + wall(slant, distance / 0.99)) / 2
    assert loss_of(layered, spread=1) == pytest.approx(np.log(2))
    assert loss_of(layered, spread=1, edge=0.01) == pytest.approx(np.log(2) / 2)
    assert loss_of(wall(slant, distance), alpha=0.8, solid=1) == pytest.approx(0.16)
    inside = 18 * 12 / (20 * 14)
    askew = loss_of(wall((0, 0, 1), distance, slant), normal=1)
    assert askew == pytest.approx(inside * (1 - 0.64), rel=0.03)


@pytest.fixture(scope="module")
def examples():
    """Each is parameters, a step, and what autograd makes of them."""
    found = []
    for case in {}, {"alpha": True, "mask": True, "antialiased": True, "corrected": True}:
        parameters, steps = random_params_and_steps(**case)
        # A plain step comes between, as the buffers must follow a change either way.
        for step, surface in zip(steps, (SURFACE, None, SURFACE), strict=True):
            before, step = parameters.copy(), replace(step, surface=surface)
            outcome = run_step(get_backend("reference", training=True), parameters, step)
            found.append((before, step, parameters.copy(), outcome))
    return found


@pytest.mark.parametrize("name", [*instruction_sets(), *CARDS])
def test_the_fused_surface_step_equals_the_autograd_step(name, examples):
    on_card = name not in instruction_sets()
    backend = CudaBackend(make_card(name)) if on_card else CpuBackend(make_machine(name))
    for before, step, expected, plain in examples:
        fused = run_step(backend, found := before.copy(), step)
        assert fused.loss == pytest.approx(plain.loss, rel=1e-4)
        if step.measure:
            assert disagreement(fused.camera_stats.sums, plain.camera_stats.sums) < 2e-3
        for part in fields.MEAN, fields.QUAT, fields.LOG_SCALE, fields.LOGIT, fields.COLOR:
            change = expected.values[part] - before.values[part]
            assert (found.values[part] - expected.values[part]).norm() < 1e-2 * change.norm(), part
        errors = (found.state[:] - expected.state[:]).norm(dim=0)
        assert (errors <= 2e-3 * expected.state[:].norm(dim=0)).all()


@pytest.mark.parametrize("term", ["spread", "normal", "solid", "flatten", "shrink", "harden"])
def test_every_term_is_large_enough_for_that_comparison_to_see(term, examples):
    before, step, expected, _ = examples[0]
    without = replace(step, surface=SURFACE._replace(**{term: 0}))
    run_step(CpuBackend(), found := before.copy(), without)
    part = fields.LOGIT if term == "harden" else fields.LOG_SCALE
    change = expected.values[part] - before.values[part]
    assert (found.values[part] - expected.values[part]).norm() > 0.03 * change.norm()


def test_a_surface_run_resumes_exactly_on_any_number_of_threads(tiny, tmp_path):
    settings = Settings(steps=40, surface=True)
    whole = Trainer(tiny, settings, backend=CpuBackend(make_machine(threads=1)))
    for progress in whole.steps():
        if progress.step == 23:
            write_checkpoint(tmp_path / "c", whole.checkpoint())
    saved = read_checkpoint(tmp_path / "c")
    resumed = Trainer(tiny, saved.settings, saved, backend=CpuBackend(make_machine(threads=3)))
    assert len(list(resumed.steps())) == 17
    assert resumed.checkpoint().parameters.rows().equal(whole.checkpoint().parameters.rows())


def test_a_surface_run_has_truer_depth_and_still_fits_the_photos(tiny):
    plain, surface = (train(tiny, steps=800, surface=on) for on in (False, True))
    assert depth_error(surface) < 0.9 * depth_error(plain)
    assert psnr(surface, tiny.training_views) > psnr(plain, tiny.training_views) - 3


def depth_error(trainer):
    renderer, distances = trainer.renderer(), []
    for view in trainer.capture.views[::3]:
        depths = DepthMap.of(renderer, view.camera)
        distances.append(distances_to_truth(depths.points(np.flatnonzero(depths.depths < CLEAR))))
    return np.concatenate(distances).mean()

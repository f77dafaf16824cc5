"""The fused step against plain autograd through the reference, and that against torch's Adam."""

import math
from dataclasses import replace

import pytest
import torch

from tilesplat.raster.cpu.machine import instruction_sets, make_machine
from tilesplat.splat.backends import parameters as fields
from tilesplat.splat.backends.camera_stats import disagreement
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.backends.selfcheck import RATES, random_params_and_steps, run_step

from support.cards import CARDS, make_card


@pytest.fixture(params=[*instruction_sets(), *CARDS])
def backend(request):
    if request.param in instruction_sets():
        return CpuBackend(make_machine(request.param))
    return CudaBackend(make_card(request.param))


EVERYTHING = {"alpha": True, "mask": True, "antialiased": True, "corrected": True}


@pytest.mark.parametrize("case", [{}, EVERYTHING], ids=["plain", "everything"])
def test_the_fused_step_equals_the_autograd_step(backend, case):
    expected, steps = random_params_and_steps(**case)
    for step in steps * 2:
        found, before = expected.copy(), expected.values[:]
        plain = run_step(get_backend("reference", training=True), expected, step)
        fused = run_step(backend, found, step)
        assert fused.loss == pytest.approx(plain.loss, rel=1e-4)
        if step.measure:
            assert disagreement(fused.camera_stats.sums, plain.camera_stats.sums) < 2e-3
        for part in (
            fields.MEAN,
            fields.QUAT,
            fields.LOG_SCALE,
            fields.LOGIT,
            fields.COLOR,
            fields.HIGHER_SH,
        ):
            change = expected.values[part] - before[:, part]
            assert (found.values[part] - expected.values[part]).norm() < 1e-2 * change.norm(), part
        errors = (found.state[:] - expected.state[:]).norm(dim=0)
        assert (errors <= 2e-3 * expected.state[:].norm(dim=0)).all()


def test_a_gaussian_that_always_shows_moves_as_under_the_adam_of_torch():
    table, steps = random_params_and_steps()
    logits = table.values[fields.LOGIT].requires_grad_()
    adam = torch.optim.Adam([logits], RATES.logit, (RATES.beta1, RATES.beta2), eps=1e-15)
    for _ in range(5):
        momentum = table.state[fields.LOGIT]
        run_step(CpuBackend(), table, steps[0])
        logits.grad = (table.state[fields.LOGIT] - RATES.beta1 * momentum) / (1 - RATES.beta1)
        adam.step()
    always = table.state[fields.STATISTICS][:, 1] == 5
    assert always.sum() > 50
    torch.testing.assert_close(
        table.values[fields.LOGIT][always], logits[always], atol=1e-3, rtol=0
    )


def test_an_axis_stops_shrinking_once_it_is_far_thinner_than_a_pixel(backend):
    table, steps = random_params_and_steps(50)
    start = table.values[fields.LOG_SCALE].min()
    for _ in range(5):
        run_step(backend, table, replace(steps[0], rates=RATES._replace(log_scale=3.0)))
    assert start > table.values[fields.LOG_SCALE].min() > math.log(0.02 * 0.5 / 53)


def test_a_camera_that_sees_nothing_changes_nothing(backend):
    table, steps = random_params_and_steps()
    run_step(backend, table, steps[0])
    before = table.copy()
    assert (
        run_step(
            backend, table, replace(steps[0], options=replace(steps[0].options, near_plane=99))
        ).loss
        > 0
    )
    assert table.values[:].equal(before.values[:])
    assert table.state[:].equal(before.state[:])


def test_a_gradient_that_is_not_finite_is_counted_and_reaches_no_state(backend):
    table, steps = random_params_and_steps()
    outcome = run_step(backend, table, replace(steps[0], background=(math.nan, 0, 0)))
    assert outcome.rejected > 0
    assert table.values.blocks.isfinite().all()
    assert table.state.blocks.isfinite().all()


def test_a_mirrored_lens_leaves_every_value_finite(backend):
    table, (step, *_) = random_params_and_steps()
    camera = step.target.camera
    target = replace(step.target, camera=replace(camera, fx=-camera.fx))
    before = table.values[:]
    run_step(backend, table, replace(step, target=target))
    assert table.values[:].isfinite().all()
    assert not table.values[:].equal(before)

"""The operations that strategies use, and the two built-in strategies' single rounds."""

import math

import numpy as np
import pytest
import torch

from tilesplat.raster.reference import rotation_matrices
from tilesplat.splat import (
    DefaultStrategy,
    Densifier,
    Hyperparameters,
    InputError,
    MCMCStrategy,
    Round,
)
from tilesplat.splat.backends import parameters as fields
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.selfcheck import random_params_and_steps
from tilesplat.splat.morton import morton_order
from tilesplat.splat.train.densify.edit import share_among
from tilesplat.splat.train.model import OneDevice

LABELS = torch.arange(100.0)


@pytest.fixture
def parameters():
    """Solid Gaussians, each labelled by its red, with a gradient that rises with the label."""
    parameters = random_params_and_steps(100)[0]
    parameters.values[fields.LOGIT] = torch.ones(100, 1)
    parameters.values[fields.COLOR] = LABELS[:, None].expand(-1, 3)
    parameters.state[:] = (1 + LABELS[:, None]).expand(-1, fields.STATE_FIELDS)
    return parameters


def edited(parameters, operate, limit=10**6):
    model = OneDevice(CpuBackend())
    model.fill(parameters)
    operate(gaussians := Densifier(model, limit, torch.Generator().manual_seed(0)))
    expected = gaussians.count
    model.edit(gaussians.edit())
    assert len(model) == expected
    return model.parameters()


def one_round(parameters, strategy, target_count, **hyperparameters):
    generator, chosen = torch.Generator().manual_seed(1), Hyperparameters(**hyperparameters)
    now = Round(100, 0.1, 100, 1000, target_count, chosen, generator)
    return edited(parameters, lambda gaussians: strategy.densify(gaussians, now))


def labels_of(parameters):
    return parameters.values[fields.COLOR][:, 0].long()


def by_label(parameters, columns):
    return parameters.values[columns][labels_of(parameters).argsort(stable=True)]


def test_the_largest_gradients_split_and_start_their_moments_afresh(parameters):
    grown = one_round(parameters, DefaultStrategy(), 110)
    labels = labels_of(grown)
    assert labels.bincount().tolist() == [1] * 90 + [2] * 10
    assert grown.state[fields.FIRST_MOMENT][:, 0].equal((1.0 + labels) * (labels < 90))
    assert not grown.state[fields.STATISTICS].any()
    halves = grown.values[fields.MEAN][labels == 99]
    torch.testing.assert_close(halves.mean(0), parameters.values[fields.MEAN][99])
    assert not halves[0].equal(halves[1])


@pytest.mark.parametrize("strategy", [DefaultStrategy(), MCMCStrategy()], ids=["default", "mcmc"])
def test_faint_gaussians_are_replaced_within_the_count_unless_all_are_faint(parameters, strategy):
    parameters.values[fields.LOGIT] = torch.where(LABELS < 20, -9.0, 1.0)[:, None]
    grown = one_round(parameters, strategy, 100)
    assert (len(grown), labels_of(grown).min()) == (100, 20)
    parameters.values[fields.LOGIT] = torch.full((100, 1), -9.0)
    assert len(one_round(parameters, strategy, 100)) == 100


@pytest.mark.parametrize(
    ("steps", "progress", "share"), [(50, 0, 0.5), (900, 0, 1), (100, 0.75, 0.25)]
)
def test_mcmcs_noise_and_regularizers_fade_and_are_no_stronger_in_long_rounds(
    parameters, steps, progress, share
):
    chosen = Hyperparameters(mcmc_opacity_reg=0.1, mcmc_scale_reg=0.2, mcmc_noise=40)
    now = Round(1000, progress, steps, 10, 100, chosen, torch.Generator().manual_seed(0))
    after = edited(parameters, lambda gaussians: MCMCStrategy().densify(gaussians, now))
    before, opacity = parameters.gaussians(), 1 / (1 + math.exp(-1))
    assert after.gaussians().opacities.tolist() == pytest.approx([opacity - 0.1 * share] * 100)
    torch.testing.assert_close(by_label(after, fields.LOG_SCALE), before.log_scales - 0.2 * share)
    offsets = by_label(after, fields.MEAN) - before.means
    local = torch.einsum("nij,ni->nj", rotation_matrices(before.quats), offsets) / before.scales
    spread = 40 * (1 - opacity) ** 3 * math.sqrt(min(steps / 100, 1)) * (1 - progress)
    assert local.std() == pytest.approx(spread, rel=0.15)


def test_a_duplicate_is_exact_and_only_the_original_keeps_its_moments(parameters):
    grown = edited(parameters, lambda gaussians: gaussians.duplicate(LABELS == 7))
    pair = labels_of(grown) == 7
    assert grown.values[:][pair].equal(parameters.values[:][[7, 7]])
    assert sorted(grown.state[fields.FIRST_MOMENT][pair, 0].tolist()) == [0, 8]


def test_operations_share_the_limit_and_take_each_gaussian_once(parameters):
    def operate(gaussians):
        gaussians.remove(LABELS >= 95)
        assert gaussians.split(LABELS, 5).nonzero()[:, 0].tolist() == [90, 91, 92, 93, 94]
        assert gaussians.duplicate(LABELS).nonzero()[:, 0].tolist() == [87, 88, 89]
        assert not gaussians.relocate(LABELS < 0, LABELS, extra=50).any()

    counts = labels_of(edited(parameters, operate, limit=103)).bincount()
    assert counts.tolist() == [1] * 87 + [2] * 8


def test_only_positive_scores_are_chosen_and_ties_go_to_the_first(parameters):
    score = torch.tensor([math.nan, -1, 0, 2, 2, 2, math.inf] + [0] * 93)

    def operate(gaussians):
        assert not gaussians.split(score, -5).any()
        assert gaussians.split(score, torch.tensor(3)).nonzero()[:, 0].tolist() == [3, 4, 6]
        assert gaussians.split(score, 50).nonzero()[:, 0].tolist() == [5]

    assert len(edited(parameters, operate)) == 104


def test_updated_values_are_read_back_and_inherited(parameters):
    def operate(gaussians):
        gaussians.means.add_(5)  # a copy, so this changes nothing
        gaussians.update(means=gaussians.means + 1, logit_opacities=torch.zeros(100))
        gaussians.update(sh0=gaussians.sh0 + 0.5)
        assert (gaussians.opacities == 0.5).all()
        gaussians.duplicate(LABELS == 99)
        gaussians.decay_opacity(0.1)
        gaussians.decay_opacity(LABELS / 1000)

    grown, rows = edited(parameters, operate), [*range(100), 99]
    assert by_label(grown, fields.MEAN).equal(parameters.values[fields.MEAN][rows] + 1)
    assert by_label(grown, fields.COLOR)[:, 1].equal(LABELS[rows] + 0.5)
    opacities = by_label(grown, fields.LOGIT)[:, 0].sigmoid()
    torch.testing.assert_close(opacities, 0.4 - LABELS[rows] / 1000)


def test_relocation_draws_in_proportion_to_the_weights(parameters):
    weights = torch.zeros(100).index_put((torch.tensor([0, 10, 99]),), torch.tensor([9.0, 1, 3]))
    grown = edited(parameters, lambda gaussians: gaussians.relocate(LABELS < 5, weights, 3995))
    counts = labels_of(grown).bincount()
    assert (len(grown), counts[:5].sum(), counts[10] + counts[99]) == (4095, 0, 4002)
    assert counts[10] == pytest.approx(1000, abs=4 * math.sqrt(4000 * 0.25 * 0.75))
    alphas = grown.values[fields.LOGIT][labels_of(grown) == 10].double().sigmoid()
    assert 1 - (1 - alphas).prod() == pytest.approx(1 / (1 + math.exp(-1)), rel=1e-5)


@pytest.mark.parametrize("count", [1, 2, 3, 10, 51, 1000])
@pytest.mark.parametrize("opacity", [0.005, 0.3, 0.95, 0.9998])
def test_relocated_copies_keep_the_peak_and_the_line_integral_of_alpha(opacity, count):
    """Checks by quadrature what the paper's equation 9 is derived from, and then the equation."""
    geometry = torch.zeros(1, 11)
    geometry[:, fields.LOGIT] = math.log(opacity / (1 - opacity))
    shared = share_among(geometry, torch.tensor([count]))[0].double()
    new, scales = shared[fields.LOGIT].sigmoid().item(), shared[fields.LOG_SCALE].exp().tolist()
    x = np.linspace(-12, 12, 4001)
    blended = 1 - (1 - new * np.exp(-0.5 * (x / scales[0]) ** 2)) ** count
    assert blended.max() == pytest.approx(opacity, rel=1e-5)
    assert blended.sum() == pytest.approx(opacity * np.exp(-0.5 * x**2).sum(), rel=1e-5)
    if count <= 51:
        terms = (
            math.comb(i - 1, k) * (-1) ** k * new ** (k + 1) / math.sqrt(k + 1)
            for i in range(1, count + 1)
            for k in range(i)
        )
        assert scales == pytest.approx([opacity / math.fsum(terms)] * 3, rel=1e-5)


@pytest.mark.parametrize(
    ("operate", "message"),
    [
        (lambda g: g.remove(torch.arange(100)), r"remove\(\): mask is a torch.int64"),
        (lambda g: g.remove(g.opacities.numpy() > 0), "mask is a ndarray"),
        (lambda g: g.split(g.scales), r"score is .* \[100, 3\]"),
        (lambda g: g.duplicate(g.opacities, 2.5), "2.5 is not a whole number"),
        (lambda g: g.relocate(g.opacities < 0, g.opacities[1:]), r"weights is .* \[99\]"),
        (lambda g: g.update(opacities=g.opacities), "logit_opacities"),
        (lambda g: g.update(means=g.means / 0), "not finite for 100"),
        (lambda g: g.update(quats=g.quats * 0), "quats is zero"),
        (lambda g: g.decay_opacity(math.nan), "not finite"),
    ],
)
def test_a_wrong_argument_is_refused_with_its_operation(parameters, operate, message):
    with pytest.raises(InputError, match=message):
        edited(parameters, operate)


def test_morton_order_keeps_neighbours_together_despite_outliers():
    means = torch.rand(4000, 3, generator=torch.Generator().manual_seed(0))
    means[:3] = 1e9
    order = morton_order(means)
    assert order.sort().values.equal(torch.arange(4000))
    assert means[order].diff(dim=0).norm(dim=1).median() < 0.1

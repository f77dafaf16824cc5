import pytest
import torch

from tilesplat.splat.backends import parameters as fields
from tilesplat.splat.backends.selfcheck import random_params_and_steps
from tilesplat.splat.morton import morton_order
from tilesplat.splat.train.densify.absgrad import refined


@pytest.fixture
def table():
    """Solid Gaussians, each labelled by its red, and pulled harder the higher its label."""
    table = random_params_and_steps(100)[0]
    labels = torch.arange(100.0)[:, None]
    table.values[fields.LOGIT] = torch.ones(100, 1)
    table.values[fields.COLOR] = labels.expand(-1, 3)
    table.state[:] = (1 + labels).expand(-1, fields.STATE_FIELDS)
    return table


def test_the_most_pulled_gaussians_split_and_start_their_moments_afresh(table):
    grown = refined(table, 110)
    labels = grown.values[fields.COLOR][:, 0].long()
    assert labels.bincount().tolist() == [1] * 90 + [2] * 10
    assert grown.state[fields.FIRST_MOMENT][:, 0].equal((1.0 + labels) * (labels < 90))
    assert not grown.state[fields.STATISTICS].any()
    halves = grown.values[fields.MEAN][labels == 99]
    torch.testing.assert_close(halves.mean(0), table.values[fields.MEAN][99])
    assert not halves[0].equal(halves[1])


def test_pruned_gaussians_are_replaced_within_the_count(table):
    table.values[fields.LOGIT] = torch.where(torch.arange(100) < 20, -9.0, 1.0)[:, None]
    grown = refined(table, 100)
    assert len(grown) == 100
    assert grown.values[fields.COLOR].min() == 20


def test_pruning_never_empties_the_scene(table):
    table.values[fields.LOGIT] = torch.full((100, 1), -9.0)
    assert len(refined(table, 100)) == 100


def test_morton_order_keeps_neighbours_together_despite_outliers():
    means = torch.rand(4000, 3, generator=torch.Generator().manual_seed(0))
    means[:3] = 1e9
    order = morton_order(means)
    assert order.sort().values.equal(torch.arange(4000))
    assert means[order].diff(dim=0).norm(dim=1).median() < 0.1

"""The motion field, against rigid motions that are known."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tilesplat.splat import Gaussians
from tilesplat.splat.backends.parameters import Parameters
from tilesplat.splat.dynamic.tracking import rotate


@pytest.mark.parametrize("seed", range(3))
def test_gaussians_turn_with_their_own_body(seed):
    random, count = np.random.default_rng(seed), 600
    spins = Rotation.from_rotvec(np.repeat(random.normal(0, 0.15, (2, 3)), count // 2, 0))
    centres = np.repeat([[50.0, 0, 0], [50, 9, 0]], count // 2, 0)
    offsets, before = random.uniform(-1, 1, (count, 3)), Rotation.random(count, seed)
    means = torch.tensor(centres + spins.apply(offsets) + random.normal(size=3))
    quats = torch.tensor(np.roll(before.as_quat(), 1, 1))
    looks = torch.zeros(count, 3), torch.zeros(count), torch.zeros(count, 1, 3)
    parameters = Parameters.of(Gaussians(means, quats, *looks), 0)
    rotate(parameters, torch.tensor(centres + offsets).float(), cell_size=0.2)
    after = Rotation.from_quat(np.roll(parameters.gaussians().quats.numpy(), -1, 1))
    assert ((after * (spins * before).inv()).magnitude() < 0.25 * spins.magnitude()).all()

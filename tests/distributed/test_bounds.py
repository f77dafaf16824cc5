"""What a camera may see of some Gaussians, against drawing them."""

import numpy as np
import pytest
import torch

from tilesplat.distributed.bounds import bounds_of, may_show
from tilesplat.splat.backends.parameters import Parameters
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.rendering.framing import look_at
from tilesplat.splat.rendering.renderer import Renderer

from support.scene_files import cloud


@pytest.mark.parametrize("field_of_view", [0.3, 0.8, 1.15, 2.5])
def test_whatever_is_ruled_out_of_a_view_draws_nothing(field_of_view):
    scene = cloud(400, 0)
    scene.means.mul_(3)
    camera = look_at((0.5, 0, 0), (2, 1, 1), (0, 1, 0), field_of_view, 60, 40)
    values = Parameters.of(scene, 0).values
    bounds = np.array(
        [bounds_of(values.select(i), 1)[0].numpy() for i in torch.arange(400)[:, None]]
    )
    ruled_out = torch.from_numpy(~may_show(camera, bounds))
    assert ruled_out.sum() > 200 or field_of_view > 2
    assert not Renderer(scene.select(ruled_out), get_backend("cpu")).draw(camera).alpha.any()

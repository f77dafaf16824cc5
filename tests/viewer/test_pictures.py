import numpy as np
import torch

from tilesplat.codec import read_scene
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.picture import Picture
from tilesplat.splat.rendering.renderer import Renderer
from tilesplat.viewer import pictures


def test_tile_counts_equal_a_count_by_hand(finished_run):
    scene = read_scene(finished_run)
    renderer, camera = Renderer(scene, get_backend("cpu")), scene.home.resized(70, 50)
    footprints = renderer.footprints(camera)
    centres, radii = footprints.means2d[0].numpy(), footprints.radii[0].numpy()
    counts = pictures.tile_counts(renderer, camera)
    assert counts.shape == (4, 5) and counts.max() > 20
    for (row, column), count in np.ndenumerate(counts):
        corner = 16 * np.array([column, row])
        touching = (centres + radii > corner) & (centres - radii < corner + 16) & (radii > 0)
        assert count == touching.all(1).sum()


def test_depth_is_bright_when_near_and_the_background_where_nothing_is():
    depth, alpha = torch.tensor([[1.0, 10, 100, 0]]), torch.tensor([[1.0, 1, 1, 0]])
    layers = Picture(torch.zeros(1, 4, 3), 1 - alpha, depth * alpha)
    near, far = pictures.depth_range([layers])
    assert 1 <= near < 2 and 90 < far <= 100
    first, middle, last, empty = pictures.depth_picture(layers, 1, 100, (0, 1, 0))[0].tolist()
    assert (tuple(first), tuple(last), empty) == (pictures.RAMP[-1], pictures.RAMP[0], [0, 255, 0])
    assert sum(first) > sum(middle) > sum(last)

"""A replay queues what launching afresh would, whatever changed since it was recorded."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Annotated

import pytest
import torch

from tilesplat.raster import rasterization
from tilesplat.raster.backends import NativeRasterizer
from tilesplat.raster.cuda import kernel_table
from tilesplat.raster.cuda.arguments import Buffer, Floats, Pointer, Struct
from tilesplat.raster.cuda.checked import CheckedCard
from tilesplat.raster.cuda.frame import Capacity
from tilesplat.raster.cuda.kernels import CudaKernels
from tilesplat.raster.cuda.recording import Recording
from tilesplat.raster.records import BackendUnavailableError, Options
from tilesplat.raster.selfcheck import random_scene

from emulator.device import Emulator


class Inner(Struct):
    scale: float
    three: Annotated[Floats, 3]
    buffer: Buffer


class Outer(Struct):
    count: int
    inner: Inner
    one: Annotated[Floats, 1]
    second: Pointer


class Pair(Struct):
    memory: Pointer
    two: Annotated[Floats, 2]


class Listening(Emulator):
    """Runs nothing, and keeps the bytes of each launch."""

    def __init__(self):
        super().__init__()
        self.jobs = []

    def launch(self, kernel, blocks, job):
        self.jobs.append(job.data)


def call(seed, cameras=1, **options):
    splats, views = random_scene(100, (40, 24), cameras, sh_degree=1, seed=seed)
    gaussians = splats.means, splats.quats, splats.scales, splats.opacities, splats.colors[0]
    arguments = *gaussians, views.viewmats, views.intrinsics, views.width, views.height
    return lambda backend: rasterization(*arguments, sh_degree=1, backend=backend, **options)


def assert_same_drawing(found, expected):
    torch.testing.assert_close(found[:2], expected[:2], atol=2e-3, rtol=1e-3)
    for name in "means2d", "conics", "opacities", "depths":
        torch.testing.assert_close(found[2][name], expected[2][name], atol=1e-3, rtol=1e-3)
    assert (found[2]["radii"] - expected[2]["radii"]).abs().max() <= 1


def test_patched_structs_have_the_bytes_of_structs_built_from_the_values():
    def job(first, second, three, one):
        return Outer(
            count=7,
            inner=Inner(scale=1.5, three=three, buffer=Buffer(memory=first)),
            one=one,
            second=second,
        )

    card, launch = Listening(), Recording()
    placeholders = launch.tensor(), launch.tensor(), launch.floats(3), launch.floats(1)
    launch(kernel_table.COLLECT, 1, job(*placeholders))
    replay = card.prepare(launch.commands)
    for second, floats in (torch.ones(2), [(1, 2, 3), (4,)]), (None, [(0.1, 1e30, -2), (5,)]):
        first = torch.ones(3)
        replay([None, first, second], floats)
        assert card.jobs.pop() == job(first, second, *floats).data


@pytest.mark.parametrize(("tensors", "floats"), [(1, [(1, 2)]), (2, []), (2, [(1, 2, 3)])])
def test_arguments_that_do_not_fit_are_refused_before_any_launch(tensors, floats):
    card, launch = Listening(), Recording()
    launch(kernel_table.COLLECT, 1, Buffer(memory=None))
    launch(kernel_table.COLLECT, 1, Pair(memory=launch.tensor(), two=launch.floats(2)))
    with pytest.raises(ValueError, match="do not fit"):
        card.prepare(launch.commands)([None] * tensors, floats)
    assert not card.jobs


def test_a_kernel_that_no_check_has_run_is_never_replayed():
    launch = Recording()
    launch(replace(kernel_table.COLLECT, name="stray"), 1, Buffer(memory=None))
    with pytest.raises(BackendUnavailableError, match="no self-check"):
        CheckedCard(Listening()).prepare(launch.commands)


def test_each_call_of_one_recording_draws_its_own_scene_into_fresh_tensors(card):
    backend, prepare, recordings = NativeRasterizer(CudaKernels(card)), card.prepare, []
    card.prepare = lambda commands: recordings.append(commands) or prepare(commands)
    calls = [
        call(0),
        call(1, cameras=3, near_plane=3.0),
        call(2, backgrounds=torch.tensor([0.2, 0.4, 0.9]), rasterize_mode="antialiased"),
        call(3, eps2d=1.0, packed=True),
    ]
    results = [draw(backend) for draw in calls]
    assert len(recordings) == 2  # with the first guess at a capacity, and with what was needed
    for draw, found in zip(calls, results, strict=True):
        assert_same_drawing(found, draw("reference"))


def test_a_small_scene_does_not_inherit_the_buffers_of_a_large_one(card):
    def workspace_words(count):
        splats, views = random_scene(count, (40, 24), sh_degree=0)
        projection = NativeRasterizer(kernels)(splats, views, Options())
        pictures = card.empty(24, 40, 3), card.empty(24, 40, 1)
        view = kernels.blend(projection.rows[0], projection.boxes[0], None, pictures, False)
        return len(view.tensors[0])

    kernels = CudaKernels(card, first_capacity=Capacity(10, 0))
    small, large, small_again = map(workspace_words, (50, 4000, 50))
    assert small == small_again < large


@pytest.mark.parametrize("mode", ["RGB+D", "RGB+ED"])
def test_depth_is_drawn_in_the_same_replay_as_colour(card, mode):
    draw = call(0, cameras=2, render_mode=mode, backgrounds=torch.rand(2, 3))
    assert_same_drawing(draw(NativeRasterizer(CudaKernels(card))), draw("reference"))


def test_threads_replay_one_recording_at_once_with_their_own_arguments():
    def send(value):
        for _ in range(200):
            replay([None], [(value, value)])

    card, launch = Listening(), Recording()
    numbers = launch.floats(2)
    for _ in range(2):
        launch(kernel_table.COLLECT, 1, Pair(memory=None, two=numbers))
    replay = card.prepare(launch.commands)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(1, 5)))
    for value in map(float, range(1, 5)):
        assert card.jobs.count(Pair(memory=None, two=(value, value)).data) == 400

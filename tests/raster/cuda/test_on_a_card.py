"""What only a real card can show: streams, threads, waiting, and gsplat."""

import pytest
import torch

from tilesplat.raster import rasterization
from tilesplat.raster.backends import find_rasterizer
from tilesplat.raster.records import BackendUnavailableError, Options
from tilesplat.raster.selfcheck import compare, random_scene
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.backends.selfcheck import random_params_and_steps

from support.cards import NEEDS_GPU
from support.scenes import call_arguments

pytestmark = NEEDS_GPU


def on_gpu(arguments):
    return {k: v.cuda() if isinstance(v, torch.Tensor) else v for k, v in arguments.items()}


def test_tensors_on_a_card_are_drawn_there_on_the_current_stream():
    expected = rasterization(**call_arguments())[0]
    arguments = on_gpu(call_arguments())
    rasterization(**arguments)
    means = arguments["means"]
    arguments["means"] = torch.zeros_like(means)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # a kernel on any other stream would run before the copy
        arguments["means"].copy_(means).requires_grad_()
        image = rasterization(**arguments)[0]
        image.sum().backward()
        assert image.is_cuda
        torch.testing.assert_close(image.cpu(), expected, atol=5e-3, rtol=0)
        assert arguments["means"].grad.any()


def test_the_host_runs_ahead_of_the_card():
    backend, (table, steps) = get_backend("cuda", training=True), random_params_and_steps()
    table = table.to(backend.device)
    for step in steps:
        backend.start(table, step)
    backend.outcomes(wait=True)
    torch.cuda._sleep(10**9)
    for step in steps:
        backend.start(table, step)
    assert backend.outcomes(wait=False) == []
    assert len(backend.outcomes(wait=True)) == 3


@pytest.mark.parametrize("options", [Options(), Options(antialiased=True, depth=True)], ids=str)
def test_gsplat_as_a_back_end_matches_the_reference(options):
    try:
        backend = find_rasterizer("gsplat")
    except BackendUnavailableError as error:
        pytest.skip(str(error))
    result = compare(backend, *random_scene(cameras=2), options)
    assert result.passed, result

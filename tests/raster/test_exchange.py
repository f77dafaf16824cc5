"""The kernels that exchange layers, against float64 autograd and numpy's half floats."""

import numpy as np
import pytest
import torch

from tilesplat.raster.cpu.kernels import CpuKernels
from tilesplat.raster.cpu.machine import instruction_sets, make_machine
from tilesplat.raster.cuda.kernels import CudaKernels
from tilesplat.raster.exchange import Counts, LayerPacker, Strip

from support.cards import CARDS, make_card


@pytest.fixture(params=[*instruction_sets(), *CARDS])
def kernels(request):
    if request.param in instruction_sets():
        return CpuKernels(make_machine(request.param))
    return CudaKernels(make_card(request.param))


def exchanged(kernels, layers, background, gradient, strips, half):
    """Returns the picture, and the gradients of `layers` [ranks, C + 1, H, W]."""
    layers, background, gradient = (t.to(kernels.device) for t in (layers, background, gradient))
    shape, ranks = (len(background), *layers.shape[2:]), range(len(layers))

    def empty(name, *shape):
        return layers.new_full(shape, torch.nan)

    def pair(planes):
        return planes[:-1], planes[-1]

    def deliver(arrived, rank, messages):
        for part, theirs in zip(arrived.parts, messages, strict=True):
            part.copy_(theirs.parts[rank])
        return arrived

    counts = [Counts(len(layers), kernels.device) for _ in ranks]
    packers = [LayerPacker(kernels, empty, counts[r], r, strips, shape, half) for r in ranks]
    for packer, layer in zip(packers, layers, strict=True):
        packer.choose(pair(layer), None, False)
    sizes = np.stack([own.sizes.cpu().numpy() for own in counts])
    sent = [packers[r].pack(sizes[r]) for r in ranks]
    scored, answers, v_layers = [], [], empty("", *layers.shape)
    for rank, (packer, strip) in enumerate(zip(packers, strips, strict=True)):
        own, theirs = empty("", len(gradient), strip.height, shape[2]), sizes[:, :, rank].T
        packer.compose(
            deliver(packer.layers(theirs, sent[rank]), rank, sent), background, pair(own)
        )
        scored.append(own[:, slice(*strip.scored)])
        answers.append(packer.gradients(theirs))
        v_own = gradient[:, strip.first : strip.end].contiguous()
        packer.differentiate(pair(v_own), answers[rank], 1, False)
    for rank, packer in enumerate(packers):
        arrived = deliver(packer.gradients(sizes[rank], answers[rank]), rank, answers)
        packer.unpack(arrived, pair(v_layers[rank]), 1, None)
    return torch.cat(scored, 1).cpu(), v_layers.cpu()


@pytest.mark.parametrize(("half", "tolerance"), [(False, 2e-6), (True, 4e-3)])
def test_a_picture_and_its_layers_gradients_match_autograd(kernels, half, tolerance):
    random = torch.Generator().manual_seed(0)
    layers, gradient = (torch.rand(*n, 3, 27, 45, generator=random) for n in ([3], []))
    layers[1, :-1, 4:12, :32], layers[1, -1, 4:12, :32] = 0, 1
    background = torch.tensor([0.3, 0.0])
    strips = Strip(0, 0, 8, 12), Strip(4, 8, 20, 27), Strip(16, 20, 27, 27)
    picture, v_layers = exchanged(kernels, layers, background, gradient, strips, half)

    exact, color, light = layers.double().requires_grad_(), 0, 1
    for layer in exact:
        color, light = color + light * layer[:-1], light * layer[-1:]
    expected = torch.cat([color + light * background[:, None, None], light])
    expected.backward(gradient.double())
    exact.grad[1, :, 4:12, :32] = 0  # nothing is there to learn
    assert (picture - expected).abs().max() < tolerance
    assert (v_layers - exact.grad).abs().max() < tolerance


def test_half_floats_round_to_nearest_saturate_and_keep_a_nan(kernels):
    random = np.random.default_rng(0)
    values = (random.choice([-1, 1], 1024) * 2 ** random.uniform(-14, 15.9, 1024)).astype(
        np.float32
    )
    expected = values.astype(np.float16).astype(np.float32)
    values[:5], expected[:5] = (0, 1e-9, 1e6, -1e30, np.nan), (0, 0, 65504, -65504, np.nan)
    layer = torch.stack([torch.from_numpy(values).view(16, 64), torch.zeros(16, 64)])
    picture, _ = exchanged(kernels, layer[None], torch.zeros(1), layer, [Strip.whole(16)], True)
    np.testing.assert_array_equal(picture[0].flatten(), expected)

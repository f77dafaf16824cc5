"""Each of the strict card's rules can fail, and the step of a single device keeps them all."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tilesplat.raster.cuda.recording import Recording
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.selfcheck import random_params_and_steps, run_step
from tilesplat.splat.backends.step import COLOR_ONLY

from emulator.strict import CARD, StrictError, strict_card
from support.cards import NEEDS_EMULATOR, NEEDS_GPU
from support.training import EVERYTHING, SURFACE, assert_same_step, depth_and_alpha_loss

pytestmark = NEEDS_EMULATOR

# In these, x and i are floats and indices on the card. h is on the host, and p is pinned there.
MIXING = [
    "x + h",
    "h * x",
    "torch.cat([x, h])",
    "h[i]",
    "h[i] = 1",
    "x[i] = h",
    "h.sum().add_(x.sum())",
    "x.gather(0, i.cpu())",
    "x.numpy()",
    "np.asarray(x)",
    "torch.rand(4, device=x.device, generator=torch.Generator())",
    "torch.autograd.grad(x.requires_grad_().cpu().sum(), x)[0] + h",
    "torch.autograd.grad(h.requires_grad_().to(x.device).sum(), h)[0] + x",
]
WAITING = [
    "x[0].item()",
    "x.cpu()",
    "x.to('cpu', torch.float64)",
    "x.tolist()",
    "int(i[0])",
    "float(x[0])",
    "bool(x.any())",
    "f'{x[0]}'",
    "x[: i[1]]",
    "x.equal(x + 1)",
    "x.nonzero()",
    "torch.where(x > 1)",
    "x[x > 1]",
    "x[x > 1] = x[2:] + 1",
    "x.masked_select(x > 1)",
    "i.unique()",
    "i.bincount()",
    "x.repeat_interleave(i)",
    "torch.linalg.inv(x.view(2, 2))",
    "h.to(x.device)",
    "p.to(x.device)",
    "h.copy_(x)",
    "x.copy_(h)",
    "h.copy_(x, non_blocking=True)",
    "x[:] = h",
    "x[0] = 1",
    "x[i] = 1",
    "x[[0, 1]]",
    "torch.tensor([1.0], device=x.device)",
    "torch.as_tensor(np.ones(3), device=x.device)",
    "x.new_tensor([1.0])",
    "torch.tensor([x[0], x[1]])",
    "torch.cuda.synchronize()",
]
NOT_WAITING = [
    "x * h.sum() + 1",
    "x[i]",
    "x[i] = x + 1",
    "x[x > 1] = 0",
    "x[1:] = 0",
    "torch.where(x > 1, x, 0)",
    "x.repeat_interleave(i, output_size=6)",
    "torch.full((3,), 2.0, device=x.device).cumsum(0).sort()",
    "x.copy_(p, non_blocking=True)",
    "p.copy_(x, non_blocking=True)",
    "p.to(x.device, non_blocking=True) + x",
    "torch.autograd.grad(x.requires_grad_()[1:].square().mean(), x)[0] + x",
    "h[h > 1].tolist()",
]


def operands():
    x, i, h = torch.arange(4.0, device=CARD), torch.arange(4, device=CARD), torch.arange(4.0)
    return {"x": x, "i": i, "h": h, "p": h.pin_memory(), "torch": torch, "np": np}


@pytest.mark.parametrize("code", MIXING)
def test_mixing_devices_fails(code):
    with strict_card(), pytest.raises(StrictError, match=r"device|card's tensor"):
        exec(code, operands())


@pytest.mark.parametrize("code", WAITING)
def test_a_wait_fails_in_a_steady_step_only(code):
    with strict_card() as card:
        exec(code, operands())
        names = operands()
        with pytest.raises(StrictError, match="the host waits"), card.steady():
            exec(code, names)


def test_other_work_is_allowed_in_a_steady_step():
    with strict_card() as card:
        for code in NOT_WAITING:
            names = operands()
            with card.steady():
                exec(code, names)


@NEEDS_GPU
def test_a_real_card_refuses_and_waits_where_the_strict_one_does():
    """torch's own detector misses what does not synchronise a stream, so those are left out."""
    unseen = "h.copy_(x, non_blocking=True)", "torch.cuda.synchronize()"

    def fails(code, on_wait):
        names = operands()
        torch.cuda.set_sync_debug_mode(on_wait)
        try:
            exec(code, names)
        except (RuntimeError, TypeError):
            return True
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return False

    assert [code for code in NOT_WAITING if fails(code, "error")] == []
    assert [code for code in WAITING if not (code in unseen or fails(code, "error"))] == []
    assert [code for code in MIXING if not fails(code, "default")] == []


def test_a_download_arrives_only_when_the_host_has_waited():
    with strict_card():
        x, pinned = torch.arange(4.0, device=CARD), torch.zeros(4, pin_memory=True)
        pinned.copy_(x, non_blocking=True)
        back = pinned.to(CARD, non_blocking=True)
        x.zero_()
        assert pinned.isnan().all()
        torch.cuda.synchronize()
        assert pinned.tolist() == back.tolist() == [0, 1, 2, 3]


def test_an_upload_s_source_is_the_cards_until_the_host_has_waited():
    with strict_card() as card:
        copy, x, pinned = card.copier(), card.empty(4), torch.zeros(4, pin_memory=True)
        with pytest.raises(StrictError, match="an Event that is not ready"), card.steady():
            copy(x, pinned, []).wait()
        pinned += 1
        end = copy(x, pinned, [])
        pinned += 1
        with pytest.raises(StrictError, match="had yet to copy"):
            end.wait()


def test_a_wait_in_a_backward_pass_is_seen():
    class Waiting(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x + 1)
        backward = staticmethod(lambda ctx, v: torch.ones(v.shape).to(v.device))

    with strict_card() as card, pytest.raises(StrictError, match="blocking copy"), card.steady():
        Waiting.apply(torch.ones(3, device=CARD, requires_grad=True)).sum().backward()


def reading_back(card):
    """Returns a replay that clears a tensor and reads it back."""
    recording = Recording()
    recording.clear(words := recording.tensor(((2,), (1,))))
    recording.read_back(words, 8)
    replay = card.prepare(recording.commands)
    return lambda tensor: replay([card.empty(1), tensor], [])


@pytest.mark.parametrize(("use", "cause"), [(lambda r: r.wait(), "in a Readback"), (id, "__del__")])
def test_a_readback_that_is_not_ready_is_a_wait(use, cause):
    with strict_card() as card:
        replay = reading_back(card)
        early = replay(card.empty(2))
        assert not early.ready()
        with pytest.raises(StrictError, match=cause), card.steady():
            use(replay(card.empty(2)))
        with card.steady():
            assert early.ready() and early.wait() == bytes(8)


def test_the_hosts_memory_is_refused_by_a_kernel_a_recording_and_a_replay():
    params, (step, *_) = random_params_and_steps(20)
    recording = Recording()
    recording.clear(torch.ones(2))
    with strict_card() as card:
        with pytest.raises(StrictError, match=r"project\w* was given the host's"):
            CudaBackend(card).project(params, step.target.camera, step.options, 0, COLOR_ONLY)
        with pytest.raises(StrictError, match="a recording was given the host's"):
            card.prepare(recording.commands)
        with pytest.raises(StrictError, match="a replay was given the host's"):
            reading_back(card)(torch.ones(2))


def test_a_batch_may_read_back_only_after_its_last_launch():
    params, (step, *_) = random_params_and_steps(20)
    with strict_card() as card:
        backend, params = CudaBackend(card), params.to(CARD)
        with card.steady(reads_back=True):
            backend.start(params, step)
            backend.outcomes(wait=True)
        with pytest.raises(StrictError, match="_take_oldest"), card.steady(reads_back=True):
            for _ in range(2):
                backend.start(params, step)
                backend.outcomes(wait=True)


@pytest.mark.parametrize(("surface", "losses"), [(None, []), (SURFACE, [depth_and_alpha_loss])])
def test_the_step_of_one_device_never_waits(surface, losses):
    before, (step, *_) = random_params_and_steps(**EVERYTHING)
    step, expected = replace(step, surface=surface), before.copy()
    outcome = run_step(CpuBackend(), expected, step, losses)
    with strict_card() as card:
        backend, found = CudaBackend(card), before.to(CARD)
        with card.steady():
            backend.start(found, step, losses)
            assert backend.outcomes(wait=False) == []
        result = found.to(torch.device("cpu")), *backend.outcomes(wait=True)
    assert_same_step(before, result, (expected, outcome))

"""Choosing a back end, with the emulator standing in for a card that works or does not."""

import warnings

import pytest
import torch

from tilesplat.raster import backends, rasterization
from tilesplat.raster.backends import FallbackWarning
from tilesplat.raster.cuda import loading
from tilesplat.raster.records import BackendUnavailableError
from tilesplat.splat import InputError
from tilesplat.splat.training.steppers import make_stepper

from emulator.device import Emulator
from support.cards import NEEDS_EMULATOR
from support.scenes import call_arguments

pytestmark = NEEDS_EMULATOR


@pytest.fixture
def install(monkeypatch):
    def install_card(open_card):
        monkeypatch.setattr(loading, "why_no_gpu", lambda: None)
        monkeypatch.setattr(backends, "has_driver", lambda: True)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(loading, "open_card", open_card)

    loading._load.cache_clear()
    yield install_card
    loading._load.cache_clear()


def skipping(name):
    class Faulty(Emulator):
        def launch(self, kernel, blocks, job):
            if kernel.name != name:
                super().launch(kernel, blocks, job)

    return lambda index: Faulty(checked=False)


def failing_to_compile(index):
    raise RuntimeError("NVRTC 13.0 cannot compile for sm_61")


def test_a_card_that_passes_its_self_check_is_used(install):
    install(lambda index: Emulator(checked=False))
    with torch.inference_mode():
        found = rasterization(**call_arguments(), backend="cuda")[0]
    torch.testing.assert_close(found, rasterization(**call_arguments())[0], atol=1e-3, rtol=0)
    assert make_stepper("auto").name == "cuda"


@pytest.mark.parametrize(
    ("open_card", "reason"),
    [
        (failing_to_compile, "sm_61"),
        (skipping("compose"), "self-check"),
        (skipping("collect"), "self-check"),
        (skipping("update_table"), "training step"),
    ],
)
def test_auto_says_why_it_falls_back_and_a_named_back_end_does_not(install, open_card, reason):
    install(open_card)
    with pytest.warns(FallbackWarning, match=reason):
        assert make_stepper("auto").name == "cpu"
    with pytest.raises(InputError, match=reason):
        make_stepper("cuda")


@pytest.mark.skipif(loading.has_driver(), reason="there is a GPU")
@pytest.mark.parametrize("name", ["cuda", "gsplat"])
def test_without_a_gpu_auto_is_quiet_and_gpu_back_ends_are_refused(name):
    with warnings.catch_warnings(action="error"):
        assert make_stepper("auto").name == "cpu"
    with pytest.raises(BackendUnavailableError, match="no NVIDIA driver"):
        rasterization(**call_arguments(), backend=name)

"""Choosing a back end, with the emulator standing in for a card that works or does not."""

import warnings

import pytest
import torch

from tilesplat.codec.video.devices import video_backend_for
from tilesplat.raster import rasterization
from tilesplat.raster.backends import FallbackWarning
from tilesplat.raster.cuda import loading
from tilesplat.raster.records import BackendUnavailableError
from tilesplat.splat import InputError, Settings, Trainer
from tilesplat.splat.backends.registry import get_backend, get_fused_backend

from emulator.device import Emulator
from emulator.faults import Faulty, edited, scaled, skipped
from support.cards import NEEDS_EMULATOR, forget_cards, install_card
from support.scenes import call_arguments

pytestmark = NEEDS_EMULATOR


@pytest.fixture
def install(monkeypatch):
    yield lambda card: install_card(monkeypatch, card)
    forget_cards()


def test_a_card_that_passes_its_self_check_is_used(install):
    install(Emulator(checked=False))
    with torch.inference_mode():
        found = rasterization(**call_arguments(), backend="cuda")[0]
    torch.testing.assert_close(found, rasterization(**call_arguments())[0], atol=1e-3, rtol=0)
    assert get_backend("auto", training=True).name == "cuda"


@pytest.mark.parametrize("name", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("kernel", "reason"),
    [("compose", "blending"), ("collect", "blend's gradient"), ("adam_update", "training step")],
)
def test_a_failed_check_stops_training_and_names_the_way_round(install, name, kernel, reason):
    install(Faulty(kernel, skipped))
    with pytest.raises(InputError, match=f"(?s)self-check of .*{reason}.*--backend cpu"):
        get_backend(name, training=True)


def test_half_sized_updates_are_refused_for_a_scene_and_for_video(install):
    half = edited(
        {"depth * rates.mean": "depth * 0.5f * rates.mean", "(rates.color)": "(rates.color / 2)"}
    )
    install(Faulty("adam_update", half))
    with pytest.raises(InputError, match="change of the means"):
        get_backend("cuda", training=True)
    with pytest.raises(InputError, match="change of the means"):
        get_fused_backend("cuda", "train video", training=True)


def test_a_failed_check_of_drawing_or_of_video_is_no_reason_to_use_the_cpu(install):
    install(Faulty("compose", skipped))
    with pytest.raises(InputError, match="self-check"):
        get_backend("auto")
    install(Faulty("store_rows", skipped))
    with pytest.raises(BackendUnavailableError, match="video codec"):
        video_backend_for(torch.device("cuda"))


def test_a_family_is_checked_when_python_first_reaches_it(install, tiny):
    install(Faulty("surface_pass", scaled(0.5)))
    assert len(list(Trainer(tiny, Settings(steps=2)).steps())) == 2
    with pytest.raises(BackendUnavailableError, match="surfaces"):
        list(Trainer(tiny, Settings(steps=2, surface=True)).steps())


@pytest.mark.parametrize(
    ("kernel", "command"),
    [
        ("project_packed", ["render-scene", "scene.tsplat", "--orbit", "-o", "made.mp4"]),
        ("find_medians", ["mesh-scene", "scene.ply", "-o", "made.glb"]),
    ],
)
def test_a_command_that_meets_a_failed_check_says_so_and_writes_nothing(
    install, tilesplat, finished_run, tmp_path, monkeypatch, kernel, command
):
    if command[0] == "mesh-scene":
        pytest.importorskip("open3d")
    monkeypatch.chdir(tmp_path)
    scene = finished_run / "scene.ply"
    assert tilesplat("convert-scene", scene, command[1], "--backend", "cpu").code == 0
    install(Faulty(kernel, skipped if kernel == "find_medians" else scaled(0.9)))
    stopped = tilesplat(*command)
    assert stopped.code == 2
    assert "self-check" in stopped.err and "--backend cpu" in stopped.err
    assert not list(tmp_path.glob("made*"))


def test_a_card_that_cannot_be_opened_stops_training_and_not_drawing(install, monkeypatch):
    def busy(index):
        raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")

    install(None)
    monkeypatch.setattr(loading, "open_card", busy)
    with pytest.raises(InputError, match="busy"):
        get_backend("auto", training=True)
    with pytest.warns(FallbackWarning, match="busy"):
        assert get_backend("auto").name == "cpu"


@pytest.mark.skipif(loading.has_driver(), reason="there is a GPU")
@pytest.mark.parametrize("name", ["cuda", "gsplat"])
def test_without_a_gpu_auto_is_quiet_and_gpu_back_ends_are_refused(name):
    with warnings.catch_warnings(action="error"):
        assert get_backend("auto", training=True).name == "cpu"
    with pytest.raises(BackendUnavailableError, match="no NVIDIA driver"):
        rasterization(**call_arguments(), backend=name)

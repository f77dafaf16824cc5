"""Later frames, on a ray-traced ball that flies behind a lamp while a guest appears."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tilesplat.raster.records import Options
from tilesplat.splat import Capture, InputError
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.backends.cuda.backend import CudaBackend
from tilesplat.splat.backends.parameters import LOGIT, MEAN
from tilesplat.splat.backends.step import Planes
from tilesplat.splat.dynamic import hyperparameters
from tilesplat.splat.dynamic.change_detection import Observation
from tilesplat.splat.dynamic.compositor import BackdropCompositor, FrameContext
from tilesplat.splat.dynamic.frame_optimizer import FrameOptimizer
from tilesplat.splat.dynamic.relocate import is_spare
from tilesplat.splat.dynamic.state import State, read_state, write_state
from tilesplat.splat.dynamic.windows import make_windows
from tilesplat.splat.rendering.evaluation import score

from emulator.strict import strict_card
from support import rig
from support.cards import NEEDS_EMULATOR
from support.training import train

TRAINING = [index for index in range(rig.CAMERAS) if index != rig.HELD_OUT]
BLACK = 0.0, 0.0, 0.0


def views(frame):
    return [rig.view(index, frame) for index in TRAINING]


def optimizer(backend=None, steps=40):
    return FrameOptimizer(
        FrameContext(backend or CpuBackend(), Options(0.01), BLACK), {}, steps, seed=0
    )


@pytest.fixture(scope="module")
def states():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    points, colors = rig.seeds()
    capture = Capture(tuple(views(0)), points.astype(np.float32), (255 * colors).astype(np.uint8))
    scene = train(capture, steps=200, sh_degree=1, max_gaussians=1800).scene()
    found = [optimizer().begin(scene, 300, views(0))]
    for frame in 1, 2, 3:
        found.append(optimizer().advance(found[-1], views(frame))[0])
    yield found
    torch.set_num_threads(threads)


def near(frame_state, centre, radius):
    solid = frame_state.values[:, LOGIT.start].sigmoid() > 0.2
    return solid & ((frame_state.values[:, MEAN] - torch.tensor(centre)).norm(dim=1) < radius)


def psnr(frame_state, frame):
    return score(optimizer().renderer(frame_state.values), rig.view(rig.HELD_OUT, frame)).psnr


def test_a_camera_that_it_never_saw_stays_matched(states):
    for frame, frame_state in enumerate(states[1:], start=1):
        assert psnr(frame_state, frame) > psnr(states[0], 0) - 0.5
        assert psnr(frame_state, frame) > psnr(states[frame - 1], frame) + 2


def test_the_balls_own_gaussians_fly_with_it(states):
    own = near(states[0], rig.ball(0), 1.1 * rig.BALL_RADIUS)
    arrived = near(states[3], rig.ball(3), 1.3 * rig.BALL_RADIUS)
    assert own.sum() > 30 and arrived[own].float().mean() > 0.8


def test_what_stands_still_keeps_every_bit(states):
    first, last = states[0], states[-1]
    assert first.values.shape == last.values.shape
    same = (first.values == last.values).all(1)
    assert same[near(first, rig.LAMP, 1.1 * rig.LAMP_RADIUS)].float().mean() > 0.9
    floor = (first.values[:, MEAN][:, 2].abs() < 0.1) & ~is_spare(first.values)
    assert same[floor].float().mean() > 0.95


def test_what_appears_is_made_of_spares(states):
    before, after = (near(states[f], rig.GUEST, 1.3 * rig.GUEST_RADIUS) for f in (1, 3))
    assert before.sum() < 3 and (after & is_spare(states[1].values)).sum() > 10


def test_what_vanishes_or_jumps_leaves_no_floater(states):
    frame_state = states[3]
    for _ in range(hyperparameters.DYNAMIC_FRAMES):
        frame_state = optimizer().advance(frame_state, views(0))[0]
    assert psnr(frame_state, 0) > psnr(states[0], 0) - 1 > psnr(states[3], 0) + 2


def test_a_change_of_light_is_followed(states):
    def dimmed(view):
        return replace(view, pixels=view.pixels // 2)

    after = optimizer().advance(states[0], list(map(dimmed, views(0))))[0]
    before, after = (
        score(optimizer().renderer(frame_state.values), dimmed(views(0)[0])).psnr
        for frame_state in (states[0], after)
    )
    assert after > before + 2


def test_noise_and_flicker_move_nothing(states):
    random = np.random.default_rng(1)
    shaken = [
        replace(
            v, pixels=(v.pixels + random.normal(5, 4, v.pixels.shape)).clip(0, 255).astype("u1")
        )
        for v in views(0)
    ]
    frame_state, report = optimizer().advance(states[0], shaken)
    assert (
        frame_state.frame == 1 and report.moved == 0 and frame_state.values.equal(states[0].values)
    )


def test_change_under_a_mask_moves_nothing(states):
    masked = [
        replace(now, mask=(np.abs(now.pixels - then.pixels.astype(int)).max(2) < 9) * np.uint8(255))
        for then, now in zip(views(0), views(1), strict=True)
    ]
    assert optimizer().advance(states[0], masked)[1].moved == 0


def test_the_layers_of_a_window_add_up_to_the_whole_picture(states):
    frame_state, context = states[2], FrameContext(CpuBackend(), Options(0.01), BLACK)
    is_dynamic = near(frame_state, rig.ball(2), 1.3 * rig.BALL_RADIUS)
    dynamic, static = (
        context.parameters(frame_state.values[is_dynamic]),
        context.parameters(frame_state.values[~is_dynamic]),
    )
    means, hidden = frame_state.values[is_dynamic][:, MEAN].T, 0.0
    for view in views(2):
        whole = optimizer().renderer(frame_state.values).draw(view.camera).color
        (window,) = make_windows(
            context, Observation.of(view, view.pixels, BLACK), static, means
        ).windows
        crop, projected = window.view.camera, context.project(dynamic, window.view.camera)
        left, top = round(view.camera.cx - crop.cx), round(view.camera.cy - crop.cy)
        expected = whole[top : top + crop.height, left : left + crop.width]
        found = Planes(torch.empty(3, crop.height, crop.width), None)
        compositor = BackdropCompositor(context.backend.kernels, window.static_layers)
        compositor.forward([projected], BLACK, found)
        assert (found.image - expected).abs().mean() < 0.005
        hidden = max(hidden, (window.static_layers.backdrop.image - expected)[..., 2].neg().max())
    assert hidden > 0.2  # the blue lamp was in front of the ball somewhere


def test_a_frame_on_a_card_matches_the_cpus(card, states, monkeypatch):
    assert_a_frame_matches_the_cpus(card, states, monkeypatch)


@NEEDS_EMULATOR
def test_a_frame_stays_on_a_card_whose_memory_is_apart(states, monkeypatch):
    """The searches and the field then take their paths for a card."""
    with strict_card() as card:
        assert_a_frame_matches_the_cpus(card, states, monkeypatch)


def assert_a_frame_matches_the_cpus(card, states, monkeypatch):
    monkeypatch.setattr(hyperparameters, "LEVELS", hyperparameters.LEVELS[1:2])
    monkeypatch.setattr(hyperparameters, "UPDATES", 2)
    monkeypatch.setattr(hyperparameters, "DEPTH_MAPS_PER_FRAME", 1)
    some = [view if index % 2 else None for index, view in enumerate(views(3))]
    (expected, cpu), (found, cuda) = (
        optimizer(backend, steps=3).advance(states[2], some)
        for backend in (None, CudaBackend(card))
    )
    assert found.values.device == found.velocities.device == card.torch_device
    found = found.to(expected.values.device)
    assert found.dynamic_frames.equal(expected.dynamic_frames)
    torch.testing.assert_close(found.velocities, expected.velocities, atol=2e-3, rtol=0.05)
    assert cpu.moved == cuda.moved > 50 and cuda.loss == pytest.approx(cpu.loss, rel=0.01)
    change = (expected.values - states[2].values).abs().sum(0)[:14]
    assert ((found.values - expected.values).abs().sum(0)[:14] < 0.05 * change).all()


def test_a_saved_state_goes_on_to_the_same_bits(states, tmp_path):
    write_state(tmp_path / "s", State(states[2], np.ones((len(TRAINING), 3)), 0.01, "rig", {}))
    resumed = optimizer().advance(read_state(tmp_path / "s").frame_state, views(3))[0]
    assert resumed.values.equal(states[3].values)
    assert resumed.velocities.equal(states[3].velocities)


def test_a_state_of_version_1_still_reads():
    state = read_state(Path(__file__).with_name("state-v1.safetensors"))
    assert (state.frame_state.frame, state.near_plane, state.rig) == (7, 0.01, "rig")
    assert state.frame_state.values.equal(torch.arange(28.0).view(2, 14))
    assert state.frame_state.dynamic_frames.tolist() == [0, 3] and state.gains.tolist() == [
        [0.5, 1, 2]
    ]
    assert (
        state.frame_state.colors[0].shape == (1, 2, 3)
        and state.frame_state.depths[0][0, 1] == np.inf
    )
    assert state.command["options"] == {"frames": 9}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "cannot be resumed"),
        (lambda data: data.replace(b'"version":"1"', b'"version":"2"'), "Upgrade"),
        (lambda data: data.replace(b"[2,14]", b"[14,2]"), "tensors are damaged"),
    ],
)
def test_a_damaged_or_newer_state_is_refused(tmp_path, damage, message):
    whole = Path(__file__).with_name("state-v1.safetensors").read_bytes()
    (tmp_path / "s").write_bytes(damage(whole))
    with pytest.raises(InputError, match=message):
        read_state(tmp_path / "s")

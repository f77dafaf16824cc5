"""Later frames, on a ray-traced ball that flies behind a lamp while a guest appears."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tilesplat.splat import Capture, InputError
from tilesplat.splat.backends.cuda.stages import CudaStages
from tilesplat.splat.backends.parameters import LOGIT, MEAN
from tilesplat.splat.dynamic import hyperparameters
from tilesplat.splat.dynamic.relocate import is_spare
from tilesplat.splat.dynamic.sighting import Sighting
from tilesplat.splat.dynamic.state import State, read_state, write_state
from tilesplat.splat.dynamic.trainer import VideoTrainer
from tilesplat.splat.dynamic.windows import make_shot
from tilesplat.splat.dynamic.workshop import Workshop, stages_named
from tilesplat.splat.rendering.evaluation import score

from emulator.apart import ApartEmulator, KeepingApart
from support import rig
from support.cards import NEEDS_EMULATOR
from support.training import train

TRAINING = [index for index in range(rig.CAMERAS) if index != rig.HELD_OUT]
BLACK = 0.0, 0.0, 0.0


def views(frame):
    return [rig.view(index, frame) for index in TRAINING]


def follower(stages=None, steps=40):
    return VideoTrainer(Workshop(stages or stages_named("cpu"), 0.01, BLACK), {}, steps, seed=0)


@pytest.fixture(scope="module")
def memories():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    points, colors = rig.seeds()
    capture = Capture(tuple(views(0)), points.astype(np.float32), (255 * colors).astype(np.uint8))
    scene = train(capture, steps=200, sh_degree=1, max_gaussians=1800).scene()
    found = [follower().begin(scene, 300, views(0))]
    for frame in 1, 2, 3:
        found.append(follower().advance(found[-1], views(frame))[0])
    yield found
    torch.set_num_threads(threads)


def near(memory, centre, radius):
    solid = memory.values[:, LOGIT.start].sigmoid() > 0.2
    return solid & ((memory.values[:, MEAN] - torch.tensor(centre)).norm(dim=1) < radius)


def psnr(memory, frame):
    return score(follower().renderer(memory.values), rig.view(rig.HELD_OUT, frame)).psnr


def test_a_camera_that_it_never_saw_stays_matched(memories):
    for frame, memory in enumerate(memories[1:], start=1):
        assert psnr(memory, frame) > psnr(memories[0], 0) - 0.5
        assert psnr(memory, frame) > psnr(memories[frame - 1], frame) + 2


def test_the_balls_own_gaussians_fly_with_it(memories):
    own = near(memories[0], rig.ball(0), 1.1 * rig.BALL_RADIUS)
    arrived = near(memories[3], rig.ball(3), 1.3 * rig.BALL_RADIUS)
    assert own.sum() > 30 and arrived[own].float().mean() > 0.8


def test_what_stands_still_keeps_every_bit(memories):
    first, last = memories[0], memories[-1]
    assert first.values.shape == last.values.shape
    same = (first.values == last.values).all(1)
    assert same[near(first, rig.LAMP, 1.1 * rig.LAMP_RADIUS)].float().mean() > 0.9
    floor = (first.values[:, MEAN][:, 2].abs() < 0.1) & ~is_spare(first.values)
    assert same[floor].float().mean() > 0.95


def test_what_appears_is_made_of_spares(memories):
    before, after = (near(memories[f], rig.GUEST, 1.3 * rig.GUEST_RADIUS) for f in (1, 3))
    assert before.sum() < 3 and (after & is_spare(memories[1].values)).sum() > 10


def test_what_vanishes_or_jumps_leaves_no_ghost(memories):
    memory = memories[3]
    for _ in range(hyperparameters.WAKEFUL_FRAMES):
        memory = follower().advance(memory, views(0))[0]
    assert psnr(memory, 0) > psnr(memories[0], 0) - 1 > psnr(memories[3], 0) + 2


def test_a_change_of_light_is_followed(memories):
    def dimmed(view):
        return replace(view, pixels=view.pixels // 2)

    after = follower().advance(memories[0], list(map(dimmed, views(0))))[0]
    before, after = (
        score(follower().renderer(memory.values), dimmed(views(0)[0])).psnr
        for memory in (memories[0], after)
    )
    assert after > before + 2


def test_noise_and_flicker_move_nothing(memories):
    random = np.random.default_rng(1)
    shaken = [
        replace(
            v, pixels=(v.pixels + random.normal(5, 4, v.pixels.shape)).clip(0, 255).astype("u1")
        )
        for v in views(0)
    ]
    memory, report = follower().advance(memories[0], shaken)
    assert memory.frame == 1 and report.moved == 0 and memory.values.equal(memories[0].values)


def test_change_under_a_mask_moves_nothing(memories):
    masked = [
        replace(now, mask=(np.abs(now.pixels - then.pixels.astype(int)).max(2) < 9) * np.uint8(255))
        for then, now in zip(views(0), views(1), strict=True)
    ]
    assert follower().advance(memories[0], masked)[1].moved == 0


def test_the_layers_of_a_window_add_up_to_the_whole_picture(memories):
    memory, workshop = memories[2], Workshop(stages_named("cpu"), 0.01, BLACK)
    is_awake = near(memory, rig.ball(2), 1.3 * rig.BALL_RADIUS)
    awake, asleep = (
        workshop.table(memory.values[is_awake]),
        workshop.table(memory.values[~is_awake]),
    )
    means, hidden = memory.values[is_awake][:, MEAN].T, 0.0
    for view in views(2):
        whole = follower().renderer(memory.values).draw(view.camera).color
        (window,) = make_shot(
            workshop, Sighting.of(view, view.pixels, BLACK), asleep, means
        ).windows
        crop, projected = window.view.camera, workshop.project(awake, window.view.camera)
        left, top = round(view.camera.cx - crop.cx), round(view.camera.cy - crop.cy)
        expected = whole[top : top + crop.height, left : left + crop.width]
        found = window.still.with_awake(workshop.stages.kernels, projected).image
        assert (found - expected).abs().mean() < 0.005
        hidden = max(
            hidden, (window.still.backdrop.permute(1, 2, 0) - expected)[..., 2].neg().max()
        )
    assert hidden > 0.2  # the blue lamp was in front of the ball somewhere


def test_a_frame_on_a_card_matches_the_cpus(card, memories, monkeypatch):
    assert_a_frame_matches_the_cpus(card, memories, monkeypatch)


@NEEDS_EMULATOR
def test_a_frame_stays_on_a_card_whose_memory_is_apart(memories, monkeypatch):
    """The searches and the field then take their paths for a card."""
    with KeepingApart():
        assert_a_frame_matches_the_cpus(ApartEmulator(), memories, monkeypatch)


def assert_a_frame_matches_the_cpus(card, memories, monkeypatch):
    monkeypatch.setattr(hyperparameters, "LEVELS", hyperparameters.LEVELS[1:2])
    monkeypatch.setattr(hyperparameters, "UPDATES", 2)
    monkeypatch.setattr(hyperparameters, "DEPTHS_A_FRAME", 1)
    some = [view if index % 2 else None for index, view in enumerate(views(3))]
    (expected, cpu), (found, cuda) = (
        follower(stages, steps=3).advance(memories[2], some) for stages in (None, CudaStages(card))
    )
    assert found.values.device == found.velocities.device == card.torch_device
    found = found.to(expected.values.device)
    assert found.wakeful.equal(expected.wakeful)
    torch.testing.assert_close(found.velocities, expected.velocities, atol=2e-3, rtol=0.05)
    assert cpu.moved == cuda.moved > 50 and cuda.loss == pytest.approx(cpu.loss, rel=0.01)
    change = (expected.values - memories[2].values).abs().sum(0)[:14]
    assert ((found.values - expected.values).abs().sum(0)[:14] < 0.05 * change).all()


def test_a_saved_state_goes_on_to_the_same_bits(memories, tmp_path):
    write_state(tmp_path / "s", State(memories[2], np.ones((len(TRAINING), 3)), 0.01, "rig", {}))
    resumed = follower().advance(read_state(tmp_path / "s").memory, views(3))[0]
    assert resumed.values.equal(memories[3].values)
    assert resumed.velocities.equal(memories[3].velocities)


def test_a_state_of_version_1_still_reads():
    state = read_state(Path(__file__).with_name("state-v1.safetensors"))
    assert (state.memory.frame, state.near_plane, state.rig) == (7, 0.01, "rig")
    assert state.memory.values.equal(torch.arange(28.0).view(2, 14))
    assert state.memory.wakeful.tolist() == [0, 3] and state.gains.tolist() == [[0.5, 1, 2]]
    assert state.memory.colors[0].shape == (1, 2, 3) and state.memory.depths[0][0, 1] == np.inf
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

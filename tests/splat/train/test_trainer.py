import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from tilesplat.raster.cpu.machine import make_machine
from tilesplat.splat import InputError, Settings, Trainer
from tilesplat.splat.backends import camera_stats
from tilesplat.splat.backends.cpu.backend import CpuBackend
from tilesplat.splat.train import model as model_module
from tilesplat.splat.train import trainer as trainer_module

from support.training import psnr, same_scene, train


@pytest.fixture(scope="module")
def base(tiny):
    return train(tiny, steps=400)


def with_views(capture, change):
    return replace(capture, views=tuple(map(change, capture.views)))


def test_training_learns_the_scene_and_grows(tiny, base):
    assert psnr(base) > psnr(train(tiny, steps=1)) + 5
    assert psnr(base, tiny.training_views) > 29.55
    assert len(base.scene()) > len(tiny.points)
    assert not base.notes()


def test_the_result_depends_on_the_seed_and_not_on_the_threads(tiny, base):
    for threads in 1, 5:
        other = train(tiny, backend=CpuBackend(make_machine(threads=threads)), steps=400)
        assert same_scene(other.scene(), base.scene())
    assert not same_scene(train(tiny, steps=400, seed=1).scene(), base.scene())


def test_held_out_photos_never_inform_the_scene(tiny, base):
    spoiled = with_views(tiny, lambda v: replace(v, pixels=255 - v.pixels) if v.held_out else v)
    assert same_scene(train(spoiled, steps=400).scene(), base.scene())


def test_a_timed_run_fits_its_whole_schedule_to_the_clock(tiny, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(trainer_module.time, "perf_counter", lambda: next(ticks) / 100)
    steps = []

    class Recording(CpuBackend):
        def start(self, parameters, step, losses=()):
            steps.append(step)
            super().start(parameters, step, losses)

    large = with_views(
        tiny,
        lambda v: replace(
            v, camera=v.camera.resized(192, 144), pixels=v.pixels.repeat(3, 0).repeat(3, 1)
        ),
    )
    trainer = train(large, backend=Recording(), seconds=60, max_gaussians=800)
    assert trainer.state.seconds == pytest.approx(60, abs=0.2)
    first, last = steps[0], steps[-1]
    assert (first.target.camera.width, last.target.camera.width) == (96, 192)
    assert (first.sh_degree, last.sh_degree) == (0, 3)
    assert last.rates.mean < 0.2 * first.rates.mean
    assert len(trainer.scene()) == 800


def test_a_timed_run_never_expects_to_outlast_its_budget(tiny):
    assert next(Trainer(tiny, Settings(seconds=600)).steps()).seconds_left <= 600


@pytest.mark.parametrize("cap", [1, 60, 900])
def test_the_cap_holds_from_the_first_step(tiny, cap):
    """The capture has 600 seed points."""
    trainer = Trainer(tiny, Settings(steps=330, max_gaussians=cap))
    assert max(progress.gaussians for progress in trainer.steps()) <= cap


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_scale_of_the_world_does_not_matter(tiny, base, scale):
    def scaled(view):
        pose = view.camera.world_to_camera.copy()
        pose[:3, 3] *= scale
        return replace(view, camera=replace(view.camera, world_to_camera=pose))

    capture = replace(with_views(tiny, scaled), points=tiny.points * np.float32(scale))
    assert psnr(train(capture, steps=400)) == pytest.approx(psnr(base), abs=0.7)


@pytest.mark.parametrize(
    ("points", "least"),
    [([], 29.2), ([0, 1], 29.2), (list(range(150)) * 4, 29.9)],
    ids=["none", "two", "repeated"],
)
def test_poor_seed_points_still_give_a_scene(tiny, points, least):
    capture = replace(tiny, points=tiny.points[points], point_colors=tiny.point_colors[points])
    trainer = train(capture, steps=400)
    assert trainer.scene().log_scales.isfinite().all()
    assert psnr(trainer, tiny.training_views) > least


def test_a_nan_in_one_gaussian_s_gradient_goes_no_further(tiny):
    spoilt = []

    class Spoiling(CpuBackend):
        def adam(self, params, sums, step, channels):
            if spoilt:
                return super().adam(params, sums, step, channels)
            sums = torch.zeros(len(params.values.blocks) * 16, 16)
            sums[: len(params), :11] = 1e-4
            sums[7, 0] = torch.nan
            before, found = params.rows(), torch.zeros(camera_stats.FLOATS)
            usual, self._sums = self._sums, found.numpy()
            super().adam(params, sums, step, channels)
            self._sums = usual
            spoilt.extend((params.rows() == before).all(1).nonzero()[:, 0].tolist())
            assert found.any() and found.isfinite().all()

    trainer = train(tiny, backend=Spoiling(), steps=20)
    assert spoilt == [7]
    assert trainer.checkpoint().parameters.rows().isfinite().all()
    assert trainer.notes() == ["Skipped 1 updates of Gaussians whose gradient was not finite."]


def test_a_camera_that_faces_away_teaches_nothing_and_stops_nothing(tiny):
    """Every correction is switched on."""
    view = tiny.training_views[0]
    pose = np.diag([-1.0, 1, -1, 1]) @ view.camera.world_to_camera
    away, changes = replace(view, camera=replace(view.camera, world_to_camera=pose)), []

    class Watching(CpuBackend):
        def start(self, parameters, step, losses=()):
            before = parameters.rows()
            super().start(parameters, step, losses)
            if step.target.view is away:
                changes.append(not parameters.rows().equal(before))

    capture = with_views(tiny, lambda v: away if v is view else v)
    trainer = train(capture, backend=Watching(), steps=120, exposure=True, refine_poses=True)
    assert changes == [False] * 12
    assert not trainer.renderer().draw(away.camera).color.any()
    assert psnr(trainer, tiny.training_views[1:]) > 22.8


def test_transparent_photos_leave_no_gaussians_in_the_background(tiny):
    def cut_out(view):
        solid = view.pixels.any(-1, keepdims=True) * np.uint8(255)
        return replace(view, pixels=np.concatenate([view.pixels, solid], -1))

    capture = with_views(tiny, cut_out)
    assert (capture.views[1].pixels[..., 3] == 0).mean() > 0.1
    trainer = train(capture, steps=400)
    trainer.settings = replace(trainer.settings, background=(1.0, 1.0, 1.0))
    assert psnr(trainer, capture.training_views) > 23.6


def test_a_scene_can_be_the_start_at_any_degree_and_origin(tiny, base):
    elsewhere = base.scene().moved_to((3.0, -2.0, 1.0))
    start = Trainer(tiny, Settings(steps=10, sh_degree=1), elsewhere).scene()
    assert (len(start), start.sh_degree, start.origin) == (len(elsewhere), 1, tiny.origin)
    torch.testing.assert_close(start.means.mean(0), base.scene().means.mean(0))
    assert psnr(train(tiny, base.scene(), steps=20)) > psnr(train(tiny, steps=20)) + 2


def test_running_out_of_memory_stops_growth_and_keeps_the_run(tiny, monkeypatch):

    def refuse(*arguments):
        raise MemoryError

    monkeypatch.setattr(model_module, "apply_edit", refuse)
    trainer = train(tiny, steps=300)
    assert psnr(trainer, tiny.training_views) > 24.9
    assert "Memory ran out" in trainer.notes()[0]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"steps": 0},
        {"steps": 1.5},
        {"steps": 1, "background": (1, 1)},
        {"seconds": float("nan")},
        {"steps": 1, "sh_degree": 4},
        {"steps": 1, "seed": -1},
    ],
    ids=str,
)
def test_impossible_settings_are_refused(settings):
    with pytest.raises(InputError):
        Settings(**settings)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda view: {"held_out": True}, "no view to train on"),
        (lambda view: {"pixels": view.pixels / 255}, "pixels are not"),
        (lambda view: {"pixels": view.pixels[1:]}, "pixels are not"),
        (lambda view: {"mask": view.pixels[..., 0] >= 0}, "mask is not"),
        (lambda view: {"mask": np.ones_like(view.pixels[..., 0])}, "needs 255"),
        (lambda view: {"camera": replace(view.camera, fx=0)}, "focal lengths"),
        (lambda view: {"camera": replace(view.camera, world_to_camera=np.eye(3))}, "4, 4"),
    ],
)
def test_views_made_by_hand_are_checked(tiny, change, message):
    with pytest.raises(InputError, match=message):
        Trainer(with_views(tiny, lambda view: replace(view, **change(view))), Settings(steps=1))


def test_seed_colours_must_be_bytes_and_a_pose_may_be_a_tensor(tiny):
    with pytest.raises(InputError, match="point_colors"):
        Trainer(replace(tiny, point_colors=tiny.point_colors / 255), Settings(steps=1))
    camera = tiny.views[0].camera
    same = replace(camera, world_to_camera=torch.from_numpy(camera.world_to_camera))
    assert np.array_equal(same.position, camera.position)


def test_numbers_of_any_kind_serve_as_settings(tiny):
    trainer = train(tiny, steps=np.int64(3), max_gaussians=2e2, seconds=np.float32(60))
    assert trainer.state.step == 3


def test_a_first_step_that_does_not_fit_is_tried_again_with_fewer_gaussians(tiny):
    class Small(CpuBackend):
        def start(self, parameters, step, losses=()):
            if len(parameters) > 500:
                raise MemoryError
            super().start(parameters, step, losses)

    progress = next(Trainer(tiny, Settings(steps=9), backend=Small()).steps())
    assert (progress.step, progress.gaussians) == (1, 480)
    assert progress.seconds_left > 0


def test_arguments_of_the_wrong_type_are_refused_by_name(tiny):
    settings = Settings(steps=1)
    for arguments, words in (
        (("garden", settings), "capture: .* str.\n.*load_capture"),
        ((tiny, 600), "settings: .* int"),
        ((tiny, settings, [print]), "start: .* list.\n.*losses="),
    ):
        with pytest.raises(InputError, match=words):
            Trainer(*arguments)
    with pytest.raises(InputError, match="background: it is not three numbers"):
        Settings(steps=1, background=1)

"""`render` and `evaluate`, against the reference rasterizer, plain arithmetic and the commands."""

import json
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
import torch
from PIL import Image

from tilesplat.codec import read_scene
from tilesplat.raster import rasterization
from tilesplat.splat import InputError, evaluate, load_capture, render
from tilesplat.splat.rendering import evaluation

from support.cards import forget_cards, install_card


@pytest.fixture
def scene(finished_run):
    return read_scene(finished_run)


def scaled(scene, camera, factor):
    pose = camera.world_to_camera.copy()
    pose[:3, 3] *= factor
    sizes = {"means": scene.means * factor, "log_scales": scene.log_scales + np.log(factor)}
    return replace(scene, **sizes), replace(camera, world_to_camera=pose)


@pytest.mark.parametrize("antialiased", [False, True])
def test_a_picture_is_the_reference_s(scene, tiny, antialiased):
    scene = replace(scene, antialiased=antialiased, background=(0.2, 0.4, 0.6))
    camera = tiny.views[0].camera
    colors, alphas, _ = rasterization(
        *(scene.means, scene.quats, scene.scales, scene.opacities, scene.sh),
        *(torch.tensor(m).float()[None] for m in (camera.world_to_camera, camera.intrinsics)),
        *(camera.width, camera.height),
        sh_degree=scene.sh_degree,
        render_mode="RGB+ED",
        rasterize_mode="antialiased" if antialiased else "classic",
        backend="reference",
    )
    picture, alpha = render(scene, camera), alphas[0, ..., 0]
    behind = (1 - alphas[0]) * torch.tensor(scene.background)
    assert (picture.color - colors[0, ..., :3] - behind).abs().mean() < 1e-5
    assert (picture.alpha - alpha).abs().mean() < 1e-5
    assert (picture.depth - colors[0, ..., 3])[alpha > 0.1].abs().mean() < 1e-4
    on_black = render(scene, camera, background=np.zeros(3)).color
    assert (on_black - colors[0, ..., :3]).abs().mean() < 1e-5


def test_a_picture_follows_changes_in_place_and_earlier_pictures_stay(scene, tiny):
    camera = tiny.views[0].camera
    first = render(scene, camera)
    before = first.color.clone()
    scene.logit_opacities.numpy()[:] = -30  # which torch's version counter does not see
    assert render(scene, camera).alpha.max() == 0
    assert first.color.equal(before) and first.alpha.max() > 0.9


def test_the_near_plane_does_not_cut_into_a_tiny_world(scene, tiny):
    camera = tiny.views[0].camera
    small = scaled(scene, camera, 1e-4)
    assert (render(*small).color - render(scene, camera).color).abs().mean() < 1e-4
    assert render(*small, near_plane=0.01).alpha.max() == 0


def test_a_scene_without_gaussians_is_its_background(scene, tiny):
    empty = replace(scene.select(torch.arange(0)), background=(1.0, 0.0, 0.5))
    assert (render(empty, tiny.views[0].camera).color == torch.tensor([1, 0, 0.5])).all()


def test_the_card_draws_and_scores_as_the_cpu_does(scene, tiny, card, monkeypatch, request):
    install_card(monkeypatch, card)
    request.addfinalizer(forget_cards)
    view = tiny.views[0]
    cpu, cuda = (render(scene, view.camera, backend=name) for name in ("cpu", "cuda"))
    for name in "color", "alpha", "depth":
        assert (getattr(cpu, name) - getattr(cuda, name).cpu()).abs().mean() < 1e-3
    assert (
        render(scene.to(card.torch_device), view.camera).color.device.type == card.torch_device.type
    )
    cpu, cuda = (evaluate(scene, [view], backend=name) for name in ("cpu", "cuda"))
    assert (cuda.psnr, cuda.ssim) == pytest.approx((cpu.psnr, cpu.ssim), rel=1e-3)


def test_the_numbers_and_pictures_are_the_commands(tilesplat, tiny_folder, tmp_path):
    run, flags = tmp_path / "run", ["--eval", "--antialiased", "--background", "white"]
    assert tilesplat("train-scene", tiny_folder, "-o", run, "--steps", 20, *flags).code == 0
    assert tilesplat("render-scene", run, "-o", tmp_path / "views").code == 0
    metrics, scene = json.loads((run / "metrics.json").read_text()), read_scene(run)
    views, counts = load_capture(tiny_folder, hold_out=True).held_out_views, []
    found = evaluate(scene, views, on_progress=lambda *count: counts.append(count))
    assert (found.psnr, found.ssim) == pytest.approx((metrics["psnr"], metrics["ssim"]), abs=1e-5)
    assert found.lpips is None and counts == [("Scoring", 1, 2), ("Scoring", 2, 2)]
    each = {view["name"]: view["psnr"] for view in metrics["held_out"]}
    assert {name: one.psnr for name, one in found.views.items()} == pytest.approx(each, abs=1e-5)
    written = Image.open(tmp_path / "views" / Path(views[0].name).with_suffix(".png"))
    drawn = 255 * render(scene, views[0].camera).color.clamp(0, 1).numpy()
    assert np.abs(drawn - np.asarray(written)).max() <= 0.501


def test_only_unmasked_pixels_count_and_a_transparent_photo_lies_on_the_background(scene, tiny):
    scene, view = replace(scene, background=(0.0, 1.0, 0.0)), tiny.views[0]
    mask = np.zeros(view.pixels.shape[:2], np.uint8)
    mask[:, :20] = 255
    half_clear = np.dstack([view.pixels // 2, np.full_like(mask, 128)])
    photo = half_clear[..., :3] / 255 + np.array([0, 127 / 255, 0])
    errors = render(scene, view.camera).color.clamp(0, 1).numpy() - photo
    found = evaluate(scene, [replace(view, pixels=half_clear, mask=mask)])
    assert found.psnr == pytest.approx(-10 * np.log10(np.square(errors[:, :20]).mean()), abs=1e-4)


def test_a_scene_with_another_origin_is_scored_in_the_views_own(scene, tiny, caplog):
    views, moved = tiny.held_out_views, scene.moved_to((0.0, 0.0, 500.0))
    found = evaluate(moved, views, origin=tiny.origin)
    assert found.psnr == pytest.approx(evaluate(scene, views).psnr, abs=0.01)
    evaluate(moved, views)
    assert "origin=capture.origin" in caplog.text


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda scene, capture: evaluate(scene, []), "hold_out=True"),
        (lambda scene, capture: evaluate(scene, capture), "held_out_views"),
        (lambda scene, capture: evaluate(scene, capture.views[:1] * 2), "same name"),
        (lambda scene, capture: evaluate("scene.ply", capture.views), "read_scene"),
        (lambda s, c: evaluate(s, [replace(c.views[0], pixels=np.zeros(3))]), "its pixels"),
        (lambda scene, capture: render(scene, capture.views[0]), r"\.camera"),
        (lambda s, c: render(s, c.views[0].camera, background="123"), "background: '123'"),
        (lambda s, c: render(s, c.views[0].camera, near_plane=-1), "near_plane"),
        (lambda s, c: render(s, c.views[0].camera, backend="metal"), "metal"),
    ],
)
def test_bad_arguments_are_refused(scene, tiny, call, said):
    with pytest.raises(InputError, match=said):
        call(scene, tiny)


@pytest.fixture
def torchmetrics(monkeypatch):
    """Stands in for the library, whose network is half a gigabyte, with a mean difference."""

    class Metric(torch.nn.Module):
        def __init__(self, **options):
            super().__init__()
            assert (options["net_type"], options["normalize"]) == ("vgg", False)
            torch.rand(1)

        def forward(self, drawn, photo):
            assert drawn.shape == photo.shape == (1, 3, 48, 64) and 0 <= drawn.min() <= 1
            return (drawn - photo).abs().mean()

        def reset(self):
            pass

    module = SimpleNamespace(LearnedPerceptualImagePatchSimilarity=Metric)
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "torchmetrics.image.lpip", module)
    evaluation._lpips_network.cache_clear()
    yield module
    evaluation._lpips_network.cache_clear()


def test_lpips_is_given_each_render_and_photo_and_uses_no_random_numbers(scene, tiny, torchmetrics):
    state, views = torch.get_rng_state(), tiny.held_out_views
    found = evaluate(scene, views, lpips=True)
    drawn = [render(scene, view.camera).color.clamp(0, 1).numpy() for view in views]
    wanted = [np.abs(d - view.pixels / 255).mean() for d, view in zip(drawn, views, strict=True)]
    assert [one.lpips for one in found.views.values()] == pytest.approx(wanted, rel=1e-4)
    assert found.lpips == pytest.approx(np.mean(wanted), rel=1e-4)
    assert torch.get_rng_state().equal(state)


def test_lpips_says_what_it_lacks(scene, tiny, torchmetrics, monkeypatch):
    def offline(**_):
        raise URLError("no route")

    view = tiny.views[0]
    small = replace(view, camera=view.camera.resized(20, 15), pixels=view.pixels[:15, :20])
    with pytest.raises(InputError, match="20x15, and LPIPS needs 16"):
        evaluate(scene, [small], lpips=True)
    torchmetrics.LearnedPerceptualImagePatchSimilarity = offline
    with pytest.raises(InputError, match=r"no route.*\nDownload .* to .*vgg16-397923af.pth"):
        evaluate(scene, [view], lpips=True)
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(InputError, match=r"lpips=True: .*torchvision.*\n.*\[lpips\]"):
        evaluate(scene, [view], lpips=True)


@pytest.mark.skipif(
    not (find_spec("torchmetrics") and find_spec("torchvision") and find_spec("lpips"))
    or not Path(torch.hub.get_dir(), "checkpoints/vgg16-397923af.pth").exists(),
    reason="needs the extra `lpips`, the package lpips, and VGG16's weights on the disk",
)
def test_lpips_agrees_with_its_authors_package(scene, tiny):
    import lpips

    view = tiny.views[0]
    pair = render(scene, view.camera).color.clamp(0, 1), torch.tensor(view.pixels / 255).float()
    wanted = lpips.LPIPS(net="vgg")(*(picture.permute(2, 0, 1)[None] for picture in pair))
    assert evaluate(scene, [view], lpips=True).lpips == pytest.approx(wanted.item(), rel=1e-4)

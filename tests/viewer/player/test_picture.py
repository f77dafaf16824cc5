"""The player draws the rasterizer's picture."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from tilesplat.codec import read_scene, write_scene
from tilesplat.codec.tsplat.container import read_header
from tilesplat.splat.rendering.framing import frame_scene, look_at, orbit

from support.player import (
    BPTC,
    HEIGHT,
    HOME,
    S3TC,
    UP,
    WIDTH,
    look,
    picture,
    psnr,
    rasterized,
    settle,
    shiny_scene,
    tab,
)

ALIKE = 45  # dB. The promise is 35, and a slip in one rule can stay above that.
BLOCK_FORMATS = {S3TC: 0x83F0, BPTC: 0x8E8C}
INSIDE = look_at((0.3, -0.5, 0.4), (1, 2, -1), (1, 0, 0.3), 1.2, WIDTH, HEIGHT)  # and tilted
CODINGS = {
    "degree 0": (0, {}, ()),
    "BC1": (3, {"texture": "bc1"}, (S3TC,)),
    "BC7": (3, {"texture": "bc7"}, (BPTC,)),
    "rate-controlled": (3, {"bytes_per_splat": 28}, (S3TC, BPTC)),
}


@pytest.fixture(scope="module")
def coded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coded")
    for name, (degree, options, _) in CODINGS.items():
        write_scene(folder / f"{name}.tsplat", shiny_scene(1500, degree), **options)
    return folder


def hosted(host, scene, folder, **options):
    write_scene(path := folder / "scene.tsplat", scene, **options)
    host.files["scene.tsplat"] = path.read_bytes()
    return path


def show(page, host):
    page.goto(host.url + "?bare")
    settle(page)
    return picture(page)


@pytest.mark.parametrize(
    ("coding", "hidden"),
    [(coding, hidden) for coding in CODINGS for hidden in ((), (S3TC, BPTC))]
    + [("rate-controlled", (S3TC,)), ("rate-controlled", (BPTC,))],
)
def test_it_is_the_rasterizer_s_with_and_without_the_extensions(
    browser, host, coded, coding, hidden
):
    path, (degree, _, used) = coded / f"{coding}.tsplat", CODINGS[coding]
    host.files["scene.tsplat"] = path.read_bytes()
    with tab(browser, hidden=hidden) as page:
        assert psnr(show(page, host), rasterized(path, HOME)) > ALIKE
        look(page, INSIDE)
        assert psnr(picture(page), rasterized(path, INSIDE)) > ALIKE
        uploaded = set(page.evaluate("spied.compressed"))
    assert uploaded == {BLOCK_FORMATS[name] for name in used if name not in hidden}
    if degree:  # the harmonics matter
        flat = replace(scene := read_scene(path), sh=scene.sh[:, :1])
        assert psnr(rasterized(flat, HOME), rasterized(path, HOME)) < 25


def test_degree_4_antialiasing_and_a_background_hold_across_texture_layers(browser, host, tmp_path):
    scene = shiny_scene(4500, 4, antialiased=True, background=(0.9, 0.5, 0.2))
    path = hosted(host, scene, tmp_path, bytes_per_splat=40)
    with tab(browser, 64, 48, max_side=128) as page:
        wanted = rasterized(path, HOME.resized(64, 48))
        assert psnr(show(page, host), wanted) > ALIKE
        assert page.evaluate("spied.layers") > 2
    classic = replace(read_scene(path), antialiased=False)
    assert psnr(rasterized(classic, HOME.resized(64, 48)), wanted) < 30


def test_more_gaussians_than_a_layer_holds_are_all_drawn(browser, host, tmp_path):
    path = hosted(host, shiny_scene(17_000, 0), tmp_path)
    # The order's table is 256 wide, and atlases are held to layers of 128.
    source = host.files["player/gl/atlas.js"]
    host.files["player/gl/atlas.js"] = source.replace(b"USUAL_SIDE = 1024", b"USUAL_SIDE = 128")
    with tab(browser) as page:
        assert psnr(show(page, host), rasterized(path, HOME)) > ALIKE
        assert page.evaluate("spied.layers") == 2


def test_hundreds_of_faint_layers_add_up(browser, host, tmp_path):
    scene = shiny_scene(400, 0)
    fog = replace(
        scene,
        log_scales=torch.zeros(400, 3),
        logit_opacities=torch.full((400,), -4.6),
        sh=scene.sh / 3 - torch.tensor([1.0, 0, -1]),
    )
    path = hosted(host, fog, tmp_path)
    wanted = rasterized(path, HOME.resized(48, 36))
    with tab(browser, 48, 36) as page:
        assert psnr(show(page, host), wanted) > ALIKE
    floats = "EXT_color_buffer_float", "EXT_color_buffer_half_float"
    with tab(browser, 48, 36, hidden=floats) as page:  # eight bits still draw, but less well
        assert 15 < psnr(show(page, host), wanted) < ALIKE


def test_an_empty_scene_is_its_background(browser, host, tmp_path):
    scene = shiny_scene(20, 1, background=(0.2, 0.4, 1.0)).select(torch.arange(0))
    hosted(host, scene, tmp_path)
    with tab(browser) as page:
        assert np.abs(show(page, host) - (0.2, 0.4, 1.0)).max() < 0.01
        assert page.is_hidden("#message")


def painted_ball(count):
    """An opaque surface with broad patches of colour."""
    scene = shiny_scene(count, 1)
    means = torch.nn.functional.normalize(scene.means)
    sh = scene.sh / 10
    sh[:, 0] = 1.5 * (4 * means).sin()
    sizes = 0.4 * scene.quats[:, :1].expand(count, 3) - 3.9
    home = look_at((3, 1, 0.5), (0, 0, 0), UP, 0.7, WIDTH, HEIGHT)
    return replace(scene, means=means, sh=sh, log_scales=sizes, home=home)


def early_and_whole(page, host, path):
    """The pictures with the download held at 14% and at its end, and the first one's count."""
    with path.open("rb") as file:
        header = read_header(path, file)
    host.held_at = int(0.14 * path.stat().st_size)
    come = len(header.encoded()) + header.table["size"].cumsum() <= host.held_at
    count = int(header.table["count"][come].sum())
    assert count
    page.goto(host.url + "?bare")
    settle(page, count)
    assert page.is_visible("progress")
    assert 0 < page.evaluate("document.querySelector('progress').value") < 0.15
    page.evaluate("document.querySelector('progress').style.opacity = 0")
    early = picture(page)
    host.released.set()
    settle(page)
    assert host.asked.count("scene.tsplat") == 1
    return early, picture(page), count


def assert_recognisable(early, whole):
    blurred = [gaussian_filter(one, (2, 2, 0)).ravel() for one in (early, whole)]
    assert np.corrcoef(*blurred)[0, 1] > 0.85
    quarters = [one.reshape(2, HEIGHT // 2, 2, -1).mean((1, 3)) for one in (early, whole)]
    assert np.abs(np.log2(quarters[0] / quarters[1])).max() < 1  # each is within a stop


def test_the_whole_scene_shows_before_15_percent_has_come(browser, host, tmp_path):
    path = hosted(host, painted_ball(12_000), tmp_path)
    with tab(browser) as page:
        early, whole, count = early_and_whole(page, host, path)
    scene = read_scene(path)
    assert psnr(whole, rasterized(path, scene.home)) > ALIKE
    assert_recognisable(early, whole)
    unfilled = rasterized(scene.select(torch.arange(count)), scene.home)
    assert psnr(early, whole) > psnr(unfilled, whole) + 1


def test_a_real_scene_shows_early_and_ends_as_the_rasterizer_s(browser, host, data, tmp_path):
    scene = read_scene(data / "scenes/playbot_small.ply")
    views = orbit(frame_scene(scene), 3, WIDTH, HEIGHT)
    path = hosted(host, replace(scene, home=views[0]), tmp_path)
    with tab(browser) as page:
        early, whole, _ = early_and_whole(page, host, path)
        look(page, views[1])
        assert psnr(picture(page), rasterized(path, views[1])) > ALIKE
    assert psnr(whole, rasterized(path, views[0])) > ALIKE
    assert_recognisable(early, whole)

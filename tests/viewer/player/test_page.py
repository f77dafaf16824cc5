"""The page as a visitor meets it: hands, links, hosts and mishaps."""

import math

import numpy as np
import pytest
import torch

from tilesplat.codec import write_scene
from tilesplat.splat.rendering.framing import look_at
from tilesplat.viewer.player.site import page_files, site_files

from support.player import (
    HEIGHT,
    HOME,
    UP,
    WIDTH,
    drop,
    hash_of,
    hosting,
    look,
    lose_context,
    message,
    picture,
    psnr,
    rasterized,
    settle,
    shiny_scene,
    tab,
    view_in,
)

MARKUP = '</title><img src=x onerror="document.body.remove()">$title'
FEW_FRAMES = """async () => {
  for (let i = 0; i < 5; i++) await new Promise(requestAnimationFrame);
  return spied.frames;
}"""


@pytest.fixture
def page(browser, host):
    with tab(browser) as opened:
        yield opened


def visit(page, url):
    page.goto(url)
    settle(page)


def shows(page, path, camera=HOME):
    return psnr(picture(page), rasterized(path, camera)) > 40


def after(page, *actions):
    """The view in the address once the actions have moved the camera, and it has stopped."""
    before = page.url
    for action, *arguments in actions:
        action(*arguments)
    page.wait_for_url(lambda url: url != before)
    settle(page)
    view = view_in(page.evaluate("location.href"))
    return view["eye"], view["at"]


def dragged(page, right, down, button="left"):
    page.mouse.move(40, 40)
    page.mouse.down(button=button)
    page.mouse.move(40 + right, 40 + down)
    page.mouse.up(button=button)


def distance(eye, at):
    return np.linalg.norm(eye - at)


def test_the_mouse_orbits_pans_zooms_and_centres_and_the_link_keeps_the_view(
    page, host, small_file
):
    visit(page, host.url + "?bare" + hash_of(HOME))
    start, target = HOME.position, HOME.position + HOME.rotation[2]
    eye, at = after(page, (dragged, page, 30, 0))
    assert at == pytest.approx(target, abs=1e-3)
    assert (eye @ UP, distance(eye, at)) == pytest.approx((start @ UP, 1), abs=1e-3)
    assert (eye - start) @ HOME.rotation[0] < -0.5  # the scene followed the pointer

    zoomed, still = after(page, (page.mouse.wheel, 0, 500))
    assert still == pytest.approx(at, abs=1e-3)
    assert distance(zoomed, still) > 1.5

    eye, at = after(page, (dragged, page, 0, 10, "right"))
    assert eye - zoomed == pytest.approx(at - still, abs=1e-3)
    assert (eye - zoomed) @ UP > 0.1
    camera = look_at(eye, at, UP, 0.9, WIDTH, HEIGHT)
    assert shows(page, small_file, camera)
    page.reload()
    settle(page)
    assert shows(page, small_file, camera)

    page.keyboard.press("h")
    settle(page)
    assert shows(page, small_file)
    assert page.evaluate("location.hash") == ""


def test_a_double_click_centres_on_the_surface_under_it(page, host, tmp_path):
    wall = shiny_scene(2500, 0)
    grid = torch.linspace(-1, 1, 50)
    wall.means[:] = torch.cartesian_prod(grid, grid, torch.tensor([5.0]))
    wall.log_scales[:] = -4
    write_scene(tmp_path / "wall.tsplat", wall)
    host.files["scene.tsplat"] = (tmp_path / "wall.tsplat").read_bytes()
    camera = look_at((0, 0, 0), (0, 0, 1), (0, -1, 0), 0.5, WIDTH, HEIGHT)
    visit(page, host.url + "?bare" + hash_of(camera))
    _, at = after(page, (page.mouse.dblclick, 84, 38))
    assert at == pytest.approx(5 * camera.rays(np.array([84, 38])), abs=0.05)


def test_keys_move_and_flying_turns_about_the_eye(page, host):
    visit(page, host.url + "?bare")
    eye, at = after(page, (page.keyboard.press, "w"))
    ahead = eye - HOME.position
    assert ahead / np.linalg.norm(ahead) == pytest.approx(HOME.rotation[2], abs=0.01)
    orbited, same = after(page, (page.keyboard.press, "ArrowRight"))
    assert same == pytest.approx(at, abs=1e-3)
    assert (orbited - eye) @ HOME.rotation[0] > 0.05

    page.keyboard.press("f")
    assert page.get_attribute("#fly", "aria-pressed") == "true"
    same, raised = after(page, (dragged, page, 0, 20))
    assert same == pytest.approx(orbited, abs=1e-3)
    assert (raised - at) @ UP > 0.2

    page.keyboard.down("e")
    page.evaluate(FEW_FRAMES)
    risen, _ = after(page, (page.evaluate, "dispatchEvent(new Event('blur'))"))  # lets the key go
    assert (risen - same) / distance(risen, same) == pytest.approx(UP, abs=0.01)


def test_a_finger_orbits_and_two_pinch(browser, host):
    with tab(browser, has_touch=True) as page:
        visit(page, host.url + "?bare" + hash_of(HOME))
        session = page.context.new_cdp_session(page)

        def swipe(*places):
            for kind, xs in zip(("Start", "Move", "End"), (*places, ()), strict=True):
                points = [{"x": x, "y": 48, "id": finger} for finger, x in enumerate(xs)]
                event = {"type": f"touch{kind}", "touchPoints": points}
                session.send("Input.dispatchTouchEvent", event)

        eye, at = after(page, (swipe, [30], [70]))
        assert (eye - HOME.position) @ HOME.rotation[0] < -0.5
        assert distance(eye, at) == pytest.approx(1, abs=1e-3)
        assert distance(*after(page, (swipe, [44, 84], [24, 104]))) == pytest.approx(0.5, abs=0.01)


def test_it_rests_and_survives_a_resize_and_a_lost_context(page, host, small_file):
    visit(page, host.url + "?bare")
    assert page.evaluate(FEW_FRAMES) + 5 == page.evaluate(FEW_FRAMES)  # none but the test's own

    page.set_viewport_size({"width": 60, "height": 100})
    page.wait_for_selector("canvas[width='60'][height='100']")
    settle(page)
    upright = 2 * math.atan(math.tan(0.45) * 100 / 60)  # the field of view spans the shorter side
    assert shows(page, small_file, look_at(HOME.position, (0, 0, 0), UP, upright, 60, 100))

    page.set_viewport_size({"width": WIDTH, "height": HEIGHT})
    look(page, elsewhere := look_at((0, 3, -1), (0, 0, 0), UP, 0.9, WIDTH, HEIGHT))
    assert "reset" in lose_context(page)
    page.evaluate("loser.restoreContext()")
    settle(page, 700)
    assert shows(page, small_file, elsewhere)
    assert host.asked.count("scene.tsplat") == 1


def test_a_context_lost_during_the_download_comes_back_whole(page, host, small_file):
    host.held_at = len(host.files["scene.tsplat"]) - 1
    page.goto(host.url + "?bare")
    page.wait_for_selector("canvas[aria-busy=false][data-gaussians]:not([data-gaussians='0'])")
    lose_context(page)
    page.evaluate("loser.restoreContext()")
    host.released.set()
    settle(page, 700)
    assert shows(page, small_file)


def test_it_fills_an_iframe_on_another_site_and_asks_no_other_host(browser, host, small_file):
    with hosting() as blog, tab(browser, 300, 200) as page:
        frame = f'<iframe src="{host.url}?bare" width={WIDTH} height={HEIGHT} style="border:0">'
        blog.files["index.html"] = (
            f'<link rel=icon href="data:,"><body style="margin:0">{frame}'.encode()
        )
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(blog.url)
        settle(page.frames[1])
        assert psnr(picture(page)[:HEIGHT, :WIDTH], rasterized(small_file, HOME)) > 40
    assert {url.startswith(host.url) for url in asked[1:]} == {True}


@pytest.mark.parametrize("manner", ["gzip", "no length"])
def test_any_static_host_will_do(page, host, small_file, manner):
    host.manner = manner
    visit(page, host.url + "?bare#eye=1,2&at=NaN,0,0&fov=900")  # nonsense leaves the home view
    assert shows(page, small_file)


def test_a_dropped_scene_opens_and_a_bad_one_leaves_it_there(page, host, tmp_path):
    write_scene(path := tmp_path / "other.tsplat", shiny_scene(300, 2))
    visit(page, host.url + "?bare#eye=9,9,9")
    drop(page, MARKUP, path.read_bytes())
    settle(page, 300)
    assert page.title() == page.text_content("h1") == MARKUP
    drop(page, MARKUP + ".ply", b"ply\nformat ascii 1.0\n")
    assert message(page).startswith(MARKUP + ".ply: ")
    assert "convert-scene" in message(page)
    assert page.locator("img").count() == 0
    page.keyboard.press("Escape")
    assert shows(page, path)


def test_the_title_stays_text_and_the_buttons_work(browser, host):
    host.files.update(page_files(MARKUP))
    with tab(browser, 360, 200, permissions=["clipboard-read", "clipboard-write"]) as page:
        visit(page, host.url)
        assert page.title() == page.text_content("h1") == MARKUP
        assert page.locator("img").count() == 0
        page.click("#link")
        page.wait_for_selector("#toast", state="attached")
        link = page.evaluate("navigator.clipboard.readText()")
        assert link.startswith(host.url + "#")
        assert view_in(link)["eye"] == pytest.approx(HOME.position, abs=1e-3)
        assert page.is_hidden("#guide")
        page.click("#help")
        assert page.is_visible("#guide")


def test_a_link_may_name_a_scene_on_this_site_only(page, host, small_file):
    host.files["more/b.tsplat"] = host.files.pop("scene.tsplat")
    visit(page, host.url + "?bare&scene=more/b.tsplat")
    assert shows(page, small_file)
    with hosting() as other:
        for link in other.url, other.url.removeprefix("http:"), "data:,TSPLAT", f"blob:{host.url}":
            page.goto(f"{host.url}?scene={link}b.tsplat")
            assert "another site" in message(page)
        host.manner = other.url + "b.tsplat"
        page.goto(host.url + "?scene=more/b.tsplat")
        assert "could not be fetched" in message(page)
        assert not other.asked


@pytest.mark.parametrize(
    ("manner", "change", "said"),
    [
        ("plain", lambda _: None, "not found"),
        ("plain", lambda whole: whole[:-9], "cut short"),
        ("no length", lambda whole: whole[:-9], "cut short"),
        ("hang up", lambda whole: whole, "broke off"),
        ("plain", lambda whole: whole[:-9] + bytes(9), "fails its checksum"),
    ],
)
def test_a_bad_download_gets_a_plain_message(page, host, manner, change, said):
    host.manner, host.files["scene.tsplat"] = manner, change(host.files["scene.tsplat"])
    page.goto(host.url)
    assert message(page).startswith("scene.tsplat: ")
    assert said in message(page)
    assert page.is_hidden("progress")


def test_a_device_that_cannot_show_it_says_so(browser, host):
    with tab(browser, max_side=16) as page:
        page.goto(host.url)
        assert "too large" in message(page)
        page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
        page.reload()
        assert "WebGL2" in message(page)


def test_opened_from_a_disk_it_says_what_to_do(page, small_file, tmp_path):
    for name, content in site_files("A scene", small_file.read_bytes()).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    page.goto((tmp_path / "index.html").as_uri())
    assert "--player" in message(page)

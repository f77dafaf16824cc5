"""`view`, `watch`, `publish` and `render_scene`, as a program calls them."""

import logging
import re
import signal
import socket
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from PIL import Image

from tilesplat.codec import read_scene, write_scene
from tilesplat.distributed import Cluster
from tilesplat.splat import InputError, Settings, Trainer, render
from tilesplat.viewer import publish, render_scene, view, watch
from tilesplat.viewer.studio.page import Page
from tilesplat.viewer.studio.studio import Studio

from support.meshes import cube
from support.playback import swirling, write_video
from support.studio import Visitor
from support.training import same_scene, train

QUIETLY = {"port": 0, "browser": False}


@pytest.fixture
def scene(finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return read_scene(finished_run)


def fetch(url):
    with build_opener(ProxyHandler({})).open(url) as response:
        return response.read()


def is_listening(viewer):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(viewer.url).port)) == 0


def test_a_scene_in_memory_looks_as_its_run_does_and_takes_a_mesh(
    scene, finished_run, tiny, capsys
):
    with view(finished_run, block=False, **QUIETLY) as viewer, Visitor(viewer.url) as page:
        wanted = page.sharp()
    mesh = replace(cube((-100, 0, 0.4), 0.9, (1, 0, 1)), origin=(100.0, 0.0, 0.0))
    with (
        view(scene, cameras=tiny.views, mesh=mesh, block=False, **QUIETLY) as viewer,
        Visitor(viewer.url) as page,
    ):
        page.changed_from(wanted)
        page.set("Show mesh", False)
        page.shows(wanted)
        page.uuid("Cameras (12)")
    assert not is_listening(viewer) and capsys.readouterr() == ("", "")


@pytest.mark.parametrize("player", [False, True])
def test_in_a_notebook_it_returns_a_link_and_needs_the_token(scene, monkeypatch, player):
    monkeypatch.setattr(sys, "ps1", ">>> ", raising=False)
    with view(scene, player=player, **QUIETLY) as viewer:
        address = urlsplit(viewer.url)
        assert address.hostname == "127.0.0.1" and viewer.url in viewer._repr_html_()
        assert b"<title>" in fetch(viewer.url)
        with pytest.raises(HTTPError, match="403"):
            fetch(f"http://{address.netloc}/")
    assert address.path not in repr(viewer) + viewer._repr_html_()


def test_in_a_script_it_tells_its_address_and_blocks_until_ctrl_c(scene, caplog):
    def visit():
        try:
            while not (told := re.search(r"Viewer: (\S+)", caplog.text)) and not ended.is_set():
                time.sleep(0.01)
            with Visitor(told[1]) as page:
                return page.sharp()
        finally:
            if not ended.is_set():
                signal.raise_signal(signal.SIGINT)

    ended, handler = threading.Event(), signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor() as pool, caplog.at_level(logging.WARNING):
        visiting = pool.submit(visit)
        try:
            viewer = view(scene, **QUIETLY)
        finally:
            ended.set()
            signal.signal(signal.SIGINT, handler)
    assert visiting.result().any() and not is_listening(viewer)


def test_an_error_in_the_drawing_thread_reaches_the_caller(scene, monkeypatch):
    monkeypatch.setattr(Studio, "serve", lambda *_: 1 / 0)
    viewer = view(scene, block=False, **QUIETLY)
    with pytest.raises(ZeroDivisionError):
        viewer.wait()
    assert not is_listening(viewer)


def test_a_slider_that_is_moved_as_soon_as_it_appears_is_obeyed(tmp_path, monkeypatch):
    def slowly(page, actions, on_keys=Page.on_keys):
        page._client.flush()
        moved.wait(0.3)  # the slider exists by now, and its handlers do not
        time.sleep(0.05)
        on_keys(page, actions)

    moved = threading.Event()
    monkeypatch.setattr(Page, "on_keys", slowly)
    video = write_video(tmp_path / "a.tsvideo", swirling(50, 0, 4), 0.01)
    with view(video, block=False, **QUIETLY) as viewer, Visitor(viewer.url) as page:
        page.set("Frame", 2)
        moved.set()
        page.says("frame 2 ·")


def test_a_loop_of_one_s_own_is_watched_and_saved_and_trains_the_same(tiny, tmp_path):
    def visit():
        with Visitor(viewer.url) as page:
            page.press("Pause")
            page.says("Step 10 · paused")
            page.press("Save now")
            saved = page.notice()["body"]
            page.press("Resume")
            page.says("left")
        return saved

    trainer, saves = Trainer(tiny, Settings(steps=20), backend="cpu"), []
    options = {"file": tmp_path / "mine.ply", "on_save": lambda: saves.append(1), **QUIETLY}
    with ThreadPoolExecutor() as pool, watch(trainer, **options) as viewer:
        for progress in trainer.steps():
            viewer.update(progress)
            if progress.step == 10:
                visiting, then = pool.submit(visit), trainer.scene()
                while not visiting.done():
                    viewer.update(progress)
                    time.sleep(0.02)
    assert (visiting.result(), saves) == (str(tmp_path / "mine-step-10.ply"), [1])
    assert read_scene(visiting.result()).means.equal(then.means)
    assert same_scene(trainer.scene(), train(tiny, steps=20).scene())


def test_a_scene_in_memory_is_published_as_the_command_publishes_its_run(
    tilesplat, scene, finished_run, tiny, tmp_path
):
    files = publish(scene, "ours", cameras=tiny.views, title="A")
    assert tilesplat("view-scene", finished_run, "--publish", "theirs", "--title", "A").code == 0
    theirs = [path for path in (tmp_path / "theirs").rglob("*") if path.is_file()]
    assert files[-1].name == "index.html" and len(files) == len(theirs)
    for file in files[1:]:
        assert file.read_bytes() == (tmp_path / "theirs" / file.relative_to("ours")).read_bytes()
    pictures = [
        render(read_scene(f"{n}/scene.tsplat"), scene.home).color for n in ("ours", "theirs")
    ]
    assert (pictures[0] - pictures[1]).abs().mean() < 1e-3
    with pytest.raises(InputError, match="overwrite=True"):
        publish(scene, "ours")


def test_a_survey_s_place_is_published_only_on_request(scene, caplog):
    survey = replace(scene, origin=(500_000.0, 4_000_000.0, 0.0))
    assert read_scene(publish(survey, "private")[0]).origin == (0, 0, 0)
    assert "keep_coordinates=True" in caplog.text
    assert read_scene(publish(survey, "open", keep_coordinates=True)[0]).origin == survey.origin


@pytest.mark.parametrize("action", ["ignore", "error", "default"])
def test_no_warnings_filter_hides_a_command_s_note_or_makes_it_fail(tilesplat, scene, action):
    write_scene("a.ply", scene)
    flags = "-o", "a.mp4", "--size", "33x24", "--frames", 1, "--overwrite"
    with warnings.catch_warnings(action=action, category=UserWarning):
        result = tilesplat("render-scene", "a.ply", *flags)
    assert result.code == 0 and "note: An MP4 needs even sides" in result.err


def test_cameras_of_one_s_own_are_drawn_on_one_device_or_paged(scene, tiny, tmp_path):
    cameras, counts = [view.camera for view in tiny.views[:2]], []
    done = render_scene(scene, "a", cameras=cameras, on_progress=lambda *n: counts.append(n))
    with Cluster(max_resident=4096, page_dir=tmp_path, backend="cpu") as cluster:
        render_scene(scene, "b", cameras=cameras, backend=cluster)
        paged = render(scene, cameras[1], backend=cluster)
    assert (done.pictures, counts) == (2, [("Rendering", 1, 2), ("Rendering", 2, 2)])
    wanted = render(scene, cameras[1])
    assert (paged.color - wanted.color).abs().mean() < 1e-3
    assert (paged.depth - wanted.depth).abs().mean() < 1e-3
    for folder in "ab":
        drawn = np.asarray(Image.open(f"{folder}/00001.png"))
        assert np.abs(drawn - 255 * wanted.color.clamp(0, 1).numpy()).mean() < 0.3


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda s: render_scene(s, "a"), "orbit=True, path or cameras"),
        (lambda s: render_scene(s, "a.gif"), "Give output a folder"),
        (lambda s: render_scene(s, "a.png", size=64), "^size"),
        (lambda s: render_scene(s, "a.png", size=(64, 0.5)), "^size"),
        (lambda s: render_scene(s, "a.mp4", fps="fast"), "^fps"),
        (lambda s: render_scene(s, "a.mp4", frames=range(3)), "^frames"),
        (lambda s: render_scene(s, "a.png", up="z"), "^up"),
        (lambda s: render_scene(s, "a.png", background=(255, 255, 255)), "^background"),
        (lambda s: render_scene(s, "a", cameras=[3]), "^cameras"),
        (lambda s: publish([s], "a"), "not Gaussians"),
        (lambda s: publish("a", s), "^output: it is a Gaussians"),
        (lambda s: publish(s, "a", keep_coordinates="no"), "^keep_coordinates"),
        (lambda s: render(s, s.home, background=(255, 255, 255)), "^background"),
        (lambda s: render(s.home, s), "^scene"),
        (lambda s: view(s, host=None, browser=False), "^host"),
        (lambda s: view(s, texture="bc1", **QUIETLY), "^texture: it is for player=True"),
        (lambda s: view(s, port="80", browser=False), "^port"),
        (lambda s: view(s, mesh=replace(cube(), faces=cube().faces + 9), **QUIETLY), "^mesh"),
        (lambda s: watch(s, **QUIETLY), "not a Trainer"),
    ],
)
def test_bad_arguments_are_refused_by_their_own_names(scene, tmp_path, call, said):
    with pytest.raises(InputError, match=said) as refusal:
        call(scene)
    assert "--" not in str(refusal.value) and not list(tmp_path.iterdir())

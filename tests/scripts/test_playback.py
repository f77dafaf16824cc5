"""`render-scene`, `view-scene --publish` and the player's server, given a splat video."""

import http.client
import json
from contextlib import closing
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from PIL import Image

from tilesplat.codec import VideoReader, write_scene
from tilesplat.codec.video import records
from tilesplat.codec.video.records import DESCRIPTION_HEAD
from tilesplat.splat.rendering.framing import frame_scene, orbit
from tilesplat.viewer.access import AccessPolicy, Address
from tilesplat.viewer.camera_path import CameraPath, write_path
from tilesplat.viewer.player.publishing import Site
from tilesplat.viewer.player.server import serving
from tilesplat.viewer.player.site import VIDEO

from support.playback import damaged, swirling, write_folder, write_video
from support.player import HEIGHT, HOME, WIDTH, psnr, rasterized

SIZE = "--size", f"{WIDTH}x{HEIGHT}"


@pytest.fixture
def frames(tmp_path, monkeypatch):
    """Those of a.tsvideo. Frames 2 and 3 of hurt.tsvideo are lost."""
    monkeypatch.chdir(tmp_path)
    path = write_video(Path("a.tsvideo"), swirling(200, 1, 6), 12, key_interval=4)
    Path("hurt.tsvideo").write_bytes(damaged(path.read_bytes(), 2))
    with VideoReader(path) as reader:
        return list(reader)


def shows(path, frame, camera=HOME):
    return psnr(np.asarray(Image.open(path)) / 255, rasterized(frame, camera)) > 50


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.png"))


def test_each_frame_is_drawn_from_home_or_along_an_orbit(tilesplat, frames):
    assert tilesplat("render-scene", "a.tsvideo", "-o", "home", *SIZE).code == 0
    assert all(shows(f"home/frame_{n:05}.png", frame) for n, frame in enumerate(frames))
    flags = "--orbit", "--frames", "3:", "--depth", *SIZE
    assert tilesplat("render-scene", "a.tsvideo", "-o", "orbit", *flags).code == 0
    assert len(names("orbit")) == 6
    for number, camera in enumerate(orbit(frame_scene(frames[0]), 3, WIDTH, HEIGHT), start=3):
        assert shows(f"orbit/frame_{number:05}.png", frames[number], camera)
    assert tilesplat("render-scene", "a.tsvideo", "-o", "a.png", "--frames", "4:5", *SIZE).code == 0
    assert shows("a.png", frames[4])


def test_a_path_is_spread_over_the_frames_or_flies_through_one(tilesplat, frames):
    last = orbit(frame_scene(frames[0]), 4, WIDTH, HEIGHT)[1]
    write_path(Path("path.json"), CameraPath([HOME, last], 0.25), (0, 0, 0))
    flight = "render-scene", "a.tsvideo", "--path", "path.json"
    assert tilesplat(*flight, "-o", "all").code == 0
    assert shows("all/frame_00005.png", frames[5], last)
    assert tilesplat(*flight, "-o", "one", "--frames", "1:2").code == 0
    assert len(names("one")) == 3
    assert shows("one/frame_00002.png", frames[1], last)


def test_a_run_is_drawn_from_each_of_its_cameras(tilesplat, frames):
    run = write_folder(Path("run"), frames[:2])
    lens = {"fx": HOME.fx, "fy": HOME.fy, "width": WIDTH, "height": HEIGHT}
    pose = {"position": HOME.position.tolist(), "rotation": HOME.rotation.T.tolist(), **lens}
    (run / "cameras.json").write_text(json.dumps([{"img_name": n, **pose} for n in ("a", "b")]))
    assert tilesplat("render-scene", run, "-o", "out", "--cameras", run).code == 0
    assert names("out") == [f"{name}/frame_0000{n}.png" for name in "ab" for n in (0, 1)]
    assert shows("out/b/frame_00001.png", frames[1])


def test_a_film_keeps_time_through_lost_frames_and_pictures_leave_them_out(tilesplat, frames):
    result = tilesplat("render-scene", "hurt.tsvideo", "-o", "a.mp4", *SIZE)
    assert (result.code, "frames 2 to 3 are lost" in result.err) == (0, True)
    film = imageio_ffmpeg.read_frames("a.mp4")
    assert next(film)["fps"] == 12
    drawn = [rasterized(frame, HOME).ravel() for frame in frames]
    likest = [
        np.argmax([psnr(np.frombuffer(pixels, np.uint8) / 255, one) for one in drawn])
        for pixels in film
    ]
    assert likest == [0, 1, 1, 1, 4, 5]
    result = tilesplat("render-scene", "hurt.tsvideo", "-o", "out", "--frames", "3:", *SIZE)
    assert ("frame 3 is lost" in result.err, "2 pictures" in result.out) == (True, True)
    assert names("out") == ["frame_00004.png", "frame_00005.png"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("render-scene a.tsvideo -o out --frames 4", "range"),
        ("render-scene a.tsvideo -o out --frames 6:", "6 frames"),
        ("render-scene a.tsvideo -o a.png --frames :2", "one PNG"),
        ("render-scene a.tsvideo -o out --workers 2", "--workers"),
        ("render-scene hurt.tsvideo -o out --frames 2:4", "lost"),
        ("render-scene twice/f1.ply -o out --frames 1:2", "one scene"),
        ("render-scene twice -o out", "same number"),
        ("view-scene absent.tsvideo", "absent.tsvideo"),
        ("view-scene bad.tsvideo --publish out", "bad.tsvideo"),
        ("view-scene a.tsvideo --publish out --texture bc1", "--texture"),
    ],
)
def test_bad_input_gets_its_message_and_no_file(tilesplat, frames, arguments, named):
    Path("bad.tsvideo").write_text("not one")
    Path("twice").mkdir()
    for name, frame in zip(("f1.ply", "f01.ply"), frames, strict=False):
        write_scene(Path("twice", name), frame)
    before = sorted(Path().iterdir())
    result = tilesplat(*arguments.split())
    assert (result.code, sorted(Path().iterdir())) == (2, before)
    assert named in result.err.splitlines()[-2]


def test_a_video_is_published_as_it_is_or_with_new_notes_and_a_folder_is_encoded(tilesplat, frames):
    assert tilesplat("view-scene", "a.tsvideo", "--publish", "same").code == 0
    assert Path("same", VIDEO).read_bytes() == Path("a.tsvideo").read_bytes()
    assert f'data-scene="{VIDEO}"' in Path("same/index.html").read_text()
    write_scene("still.ply", frames[0])
    assert tilesplat("view-scene", "still.ply", "--publish", "same", "--overwrite").code == 0
    assert [path.name for path in Path("same").glob("scene.*")] == ["scene.tsplat"]

    assert tilesplat("view-scene", "a.tsvideo", "--publish", "up", "--up", "-y").code == 0
    with VideoReader(Path("up", VIDEO)) as reader, Path("up", VIDEO).open("rb") as file:
        assert (reader[5].up, reader.fps) == ((0, -1, 0), 12)
        assert all(torch.equal(a.means, b.means) for a, b in zip(reader, frames, strict=True))
        found = list(records.records_from(file, 0))
        assert b"".join(record.kind for record in found) == b"DKPPPKPID"
        assert DESCRIPTION_HEAD.unpack_from(found[0].payload(file, 1e9))[1] == found[-2].offset

    assert tilesplat("view-scene", write_folder(Path("run"), frames, 7), "--publish", "f").code == 0
    with VideoReader(Path("f", VIDEO)) as reader:
        assert (len(reader), reader.fps) == (6, 7)
        assert psnr(rasterized(reader[5], HOME), rasterized(frames[5], HOME)) > 62.7


def test_the_server_gives_any_range(frames):
    access = AccessPolicy(Address(port=0))

    def get(asked):
        with closing(http.client.HTTPConnection("127.0.0.1", access.port)) as connection:
            connection.request("GET", access.prefix + VIDEO, headers={"Range": asked})
            response = connection.getresponse()
            return response.status, response.headers["Content-Range"], response.read()

    with Site(Path("a.tsvideo"), "A", up=(0, 0, 1)).files() as files, serving(files, access):
        status, _, whole = get("bytes=0-1,5-6")
        assert (status, get("bytes=9-2")[0], size := len(whole)) == (200, 200, len(files[VIDEO]))
        assert get("bytes=7-2000") == (206, f"bytes 7-2000/{size}", whole[7:2001])
        assert get("bytes=2000-")[2] == get(f"bytes=2000-{size + 9}")[2] == whole[2000:]
        assert get("bytes=-900")[2] == whole[-900:]
        assert get(f"bytes={size}-") == (416, f"bytes */{size}", b"")

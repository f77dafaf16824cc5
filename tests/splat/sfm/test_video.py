import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from tilesplat.splat import InputError
from tilesplat.splat.io.video_file import open_video
from tilesplat.splat.sfm.keyframes import FEWEST, MOST, FrameStats, pick_frames, pick_photos

from support.footage import blotches, ffmpeg, write_phone_video, write_video

WALL = Image.fromarray((blotches(0, (96, 700)) * 180).astype(np.uint8))
PATCHES = np.array([[[30] * 3, [110] * 3], [[170, 90, 60], [50, 120, 160]], [[0] * 3, [255] * 3]])


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_comes_out_upright_and_in_the_colours_that_were_filmed(tmp_path, transfer):
    picture = PATCHES.repeat(16, 0).repeat(16, 1)
    video = open_video(write_phone_video(tmp_path / "it's 1:2 庭.MOV", [picture], transfer))
    assert (video.width, video.height) == (32, 48)
    (frame,) = video.frames([0])
    found = np.asarray(frame)[8::16, 8::16]
    np.testing.assert_allclose(found[:2], PATCHES[:2], atol=6)
    assert found[2, 0].max() < 3
    assert 200 < found[2, 1].min() < 250  # white leaves room for highlights


def test_hundreds_of_frames_are_the_very_ones_asked_for_with_square_pixels(tmp_path):
    levels = np.arange(400) * 37 % 200 + 20
    frames = np.broadcast_to(levels[:, None, None, None], (400, 16, 16, 3)).astype(np.uint8)
    uneven = "setsar=2,setpts=N+N*N/100", "-fps_mode", "vfr"
    video = open_video(write_video(tmp_path / "a.mkv", frames, "-vf", *uneven))
    numbers = sorted(np.random.default_rng(0).choice(400, 250, replace=False).tolist())
    found = np.array(list(video.frames(numbers)))
    assert found.shape == (250, 16, 32, 3)
    np.testing.assert_allclose(found.mean((1, 2, 3)), levels[numbers], atol=3)


def test_a_video_that_is_cut_short_gives_what_it_has_or_is_refused(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
    for name in "a.mkv", "a.mp4":
        whole = write_video(tmp_path / name, frames).read_bytes()
        (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    video = open_video(tmp_path / "a.mkv")
    assert 5 < len(list(video.previews(16))) < 15
    assert video.complaints
    with pytest.raises(InputError, match=r"(?s)a\.mp4.*moov atom not found.*Copy it"):
        open_video(tmp_path / "a.mp4")
    ffmpeg("-f", "lavfi", "-i", "sine=duration=0.1", tmp_path / "sound.mp4")
    with pytest.raises(InputError, match="no picture"):
        open_video(tmp_path / "sound.mp4")


def pan(places, blurred=(), gains=None):
    """The statistics of frames from a camera that slides along a wall."""
    stats = []
    for index, place in enumerate(places):
        frame = WALL.transform((96, 96), Image.Transform.AFFINE, (1, 0, place, 0, 1, 0), 2)
        frame = frame.filter(ImageFilter.BoxBlur((5, 0))) if index in blurred else frame
        stats.append(
            FrameStats.of(ImageEnhance.Brightness(frame).enhance(gains[index] if gains else 1))
        )
    return stats


def test_frames_are_spread_by_movement_and_not_by_time_or_exposure():
    places = np.concatenate([np.zeros(100), np.arange(200) * 0.25, 50 + np.arange(100) * 2.0])
    picked = pick_frames(pan(places, gains=[1, 1.3] * 50 + [1] * 300)).picked
    still, slow, fast = np.histogram(picked, [0, 100, 300, 400])[0]
    assert still <= 1 and fast > 2 * slow > 20
    assert np.diff(places[picked]).max() < 10
    assert len(pick_frames(pan(places), most=25).picked) == 25


def test_little_movement_still_gives_frames_enough():
    assert FEWEST <= len(pick_frames(pan(np.arange(120) * 0.2)).picked) < 100


@pytest.mark.parametrize("speed", [1, 10])
def test_no_blurred_frame_is_picked_however_fast_the_camera(speed):
    blurred = {index for index in range(60) if index % 3 != 1}
    picked = pick_frames(pan(np.arange(60) * speed, blurred)).picked
    assert len(picked) >= 12 and not blurred & set(picked)


def test_photos_are_all_kept_unless_copied_or_ruined_or_a_dump_of_frames():
    choice = pick_photos(pan([0, 3, 6, 6, 30, 60, 90], blurred={4}))
    assert (choice.picked, choice.repeats, choice.blurred) == ([0, 1, 2, 5, 6], [3], [4])
    assert len(pick_photos(pan(np.arange(MOST + 1) * 0.4)).picked) < MOST / 3

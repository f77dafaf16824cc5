"""Folders of frames, as they are after people and their file managers have been at them."""

import json
import random

import pytest

from tilesplat.codec import VideoReader, write_scene
from tilesplat.codec.video.frame_files import frame_files
from tilesplat.splat import InputError

from support.scene_files import cloud

FRAMES = [f"frame_{number:05}.ply" for number in range(4)]
COPIES = [
    *("{} (1).ply", "{}(2).ply", "{}-1.ply"),  # Chrome, Firefox, Safari
    *("{} - Copy.ply", "{} - Copy (2).ply", "{} - Kopie.ply", "Copy of {}.ply"),  # Windows, Drive
    *("{} copy.ply", "{} copy 2.ply", "{} 2.ply"),  # macOS
    *("{} (another copy).ply", "{} (Ann's conflicted copy 2024-01-31).ply"),  # GNOME, Dropbox
]


def filled(folder, names):
    for name in names:
        (folder / name).write_text(name)
    return folder


def found_in(folder):
    found = frame_files(folder)
    return [path.name for path in found.paths], " ".join(found.notes)


def test_a_downloaded_copy_is_not_one_more_frame_of_the_video(tilesplat, tmp_path):
    for number, name in enumerate(FRAMES):
        write_scene(tmp_path / name, cloud(5 + number, 0))
    (tmp_path / "frame_00001 (1).ply").write_bytes((tmp_path / FRAMES[1]).read_bytes())
    result = tilesplat("encode-video", tmp_path, "-o", tmp_path / "v.tsvideo")
    assert (result.code, "frame_00001 (1).ply" in result.err) == (0, True)
    with VideoReader(tmp_path / "v.tsvideo") as reader:
        assert [len(frame) for frame in reader] == [5, 6, 7, 8]


@pytest.mark.parametrize("pattern", COPIES)
def test_a_copy_is_left_out_or_refused_if_it_differs_or_stands_in_if_it_is_alone(tmp_path, pattern):
    copy = filled(tmp_path, FRAMES) / pattern.format("frame_00001")
    copy.write_text(FRAMES[1])
    names, notes = found_in(tmp_path)
    assert (names, copy.name in notes) == (FRAMES, True)
    copy.write_text("trained again")
    with pytest.raises(InputError, match=r"same number as frame_00001\.ply") as refusal:
        frame_files(tmp_path)
    assert refusal.value.source == copy
    (tmp_path / FRAMES[1]).unlink()
    assert found_in(tmp_path) == ([FRAMES[0], copy.name, *FRAMES[2:]], "")


@pytest.mark.parametrize("seed", range(20))
def test_no_mix_of_copies_changes_the_frames(tmp_path, seed):
    choose = random.Random(seed)
    style = choose.choice(["f{}", "{:04}", "take2_f{}", "scan ({})", "t{}.5", "a_{:03}_v1"])
    stems = [style.format(number) for number in range(choose.randint(2, 12))]
    filled(tmp_path, frames := [f"{stem}.ply" for stem in stems])
    for stem in choose.choices(stems, k=3 * len(stems)):
        (tmp_path / choose.choice(COPIES).format(stem)).write_text(f"{stem}.ply")
    assert found_in(tmp_path)[0] == frames


def test_stray_scenes_are_named_and_hidden_files_are_passed_over(tmp_path):
    strays = "point_cloud_30000.ply", "7.spz", "frame_00004.ply.crdownload"
    names, notes = found_in(filled(tmp_path, [*FRAMES, *strays, "._frame_00001.ply", ".f9.ply"]))
    assert names == FRAMES
    assert all(stray in notes for stray in strays) and "f9" not in notes and "gap" not in notes


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("walk_1.ply walk_2.ply run_3.ply run_4.ply run_5.ply", "another sequence"),
        ("bonsai1.ply garden2.ply", "another sequence"),
        ("take1_f1.ply take1_f2.ply take2_f1.ply take2_f2.ply", "same number"),
        ("f1_cam0.ply f1_cam1.ply f2_cam0.ply f2_cam1.ply", "same number"),
        ("c1_12-00-00.ply c1_12-00-01.ply c2_12-00-00.ply c2_12-00-01.ply", "same number"),
        ("f1.ply f2.ply f1.compressed.ply f2.compressed.ply", "same number"),
    ],
)
def test_two_sequences_in_one_folder_are_refused(tmp_path, names, cause):
    with pytest.raises(InputError, match=cause):
        frame_files(filled(tmp_path, names.split()))


@pytest.mark.parametrize(
    "names",
    [
        ["scan (1).ply", "scan (2).ply", "scan (10).ply"],
        ["take2 (1).ply", "take2 (2).ply"],
        ["0001_walk.ply", "0002_walk.ply", "0003_run.ply"],
        ["12-59-58.ply", "12-59-59.ply", "13-00-00.ply"],
        ["20240131_125959_9.ply", "20240131_130000_0.ply", "20240131_130000_1.ply"],
        ["1700000000_900.ply", "1700000001_000.ply", "1700000001_100.ply"],
    ],
)
def test_frames_whose_names_only_look_like_copies_are_all_kept(tmp_path, names):
    assert found_in(filled(tmp_path, names))[0] == names


def test_a_thinned_run_keeps_its_pace_and_its_real_gap_is_named(tmp_path):
    (tmp_path / "frames").mkdir()
    filled(tmp_path / "frames", [f"frame_{number:05}.ply" for number in (0, 5, 10, 20)])
    (tmp_path / "metrics.json").write_text(json.dumps({"fps": 30}))
    assert frame_files(tmp_path).fps == 6
    assert "gap: 15 missing" in found_in(tmp_path)[1]


@pytest.mark.parametrize("stems", ["s1_f9 s1_f10 s2_f11", "2024-01-31_1 2024-01-31_2 2024-02-01_3"])
def test_a_counter_runs_on_while_a_number_before_it_changes(tmp_path, stems):
    frames = [f"{stem}.ply" for stem in stems.split()]
    assert found_in(filled(tmp_path, frames)) == (frames, "")

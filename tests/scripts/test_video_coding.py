import json

import pytest

from tilesplat.codec import VideoReader, read_scene, write_scene
from tilesplat.codec.video.frame_files import frame_files
from tilesplat.scripts.bench import video_quality, video_speed

from support.scene_files import assert_alike, cloud
from support.videos import drifting, frame_records, write_video

pytestmark = pytest.mark.filterwarnings("ignore::tilesplat.codec.SceneWarning")


@pytest.fixture
def video(tmp_path):
    frames = (drifting(cloud(60, 1), number) for number in range(6))
    return write_video(tmp_path / "v.tsvideo", frames, key_interval=3)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_frames_in_any_format_go_by_number_and_come_back(tilesplat, tmp_path):
    (folder := tmp_path / "my frames").mkdir()
    files = {"f1.spz": 10, "f2.PLY": 20, "f3.ply": 0, "f10.glb": 40, "preview.ply": 5}
    for name, count in files.items():
        write_scene(folder / name, cloud(count, 1))
    (folder / "notes 4.txt").touch()
    video, out = tmp_path / "v.tsvideo", tmp_path / "out"
    result = tilesplat(
        "encode-video", folder, "-o", video, "--quality", 100, "--fps", 12, "--up", "z"
    )
    assert result.code == 0
    assert "4 to 9 missing" in result.err
    assert "preview.ply" in result.err
    assert f"{video.stat().st_size:,} bytes" in result.out
    assert "Mbit/s at 12 frames" in result.out
    assert tilesplat("decode-video", video, "-o", out).code == 0
    found = [read_scene(out / f"frame_{number:05d}.ply") for number in range(4)]
    assert [len(frame) for frame in found] == [10, 20, 0, 40]
    assert found[1].up == (0, 0, 1)
    assert_alike(found[1], cloud(20, 1), 0.008)


def test_a_training_run_brings_its_frame_rate(tilesplat, tmp_path):
    (tmp_path / "frames").mkdir()
    write_scene(tmp_path / "frames/frame_00000.ply", cloud(5, 0))
    write_scene(tmp_path / "still 3.ply", cloud(9, 0))
    (tmp_path / "metrics.json").write_text(json.dumps({"fps": 25}))
    assert tilesplat("encode-video", tmp_path, "-o", tmp_path / "v.tsvideo").code == 0
    with VideoReader(tmp_path / "v.tsvideo") as reader:
        assert (reader.fps, len(reader[0])) == (25, 5)


@pytest.mark.parametrize(
    ("listed", "note"),
    [
        (["take2_f9_v1.ply", "take2_f10_v1.ply"], None),
        (["0.sog", "5.sog", "10.sog"], "goes up by 5"),
        (["t0.0.ply", "t0.05.ply", "t0.1.ply"], None),
        (["f0_n300.ply", "f1_n301.ply", "f5_n305.ply"], "2 to 4 missing"),
        (["1/scene.ply", "2/meta.json", "4/scene.ply"], "3 missing"),
    ],
)
def test_the_numbering_is_understood(tmp_path, listed, note):
    for name in [*listed, "._1.ply", "logs/a.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = frame_files(tmp_path)
    assert [path.name for path in found.paths] == [name.split("/")[0] for name in listed]
    assert [note in line for line in found.notes] == [True] * bool(note)


@pytest.mark.parametrize(
    ("files", "flags", "named"),
    [
        ([], [], "frames: it holds no scenes"),
        (["f1.ply", "f2.ply cut"], [], "f2.ply"),
        (["f1.ply", "f01.spz"], [], "same number"),
        (["f1.ply"], ["--quality", "101"], "--quality"),
        (["f1.ply"], ["--fps", "0"], "--fps"),
        (["f1.ply"], ["--key-interval", "0"], "--key-interval"),
        (["f1.ply"], ["--backend", "gsplat"], "--backend"),
    ],
)
def test_bad_input_is_refused_by_name_and_leaves_nothing(tilesplat, tmp_path, files, flags, named):
    (folder := tmp_path / "frames").mkdir()
    for name, *cut in map(str.split, files):
        write_scene(folder / name, cloud(9, 0))
        (folder / name).write_bytes((folder / name).read_bytes()[: -20 if cut else None])
    result = tilesplat("encode-video", folder, "-o", tmp_path / "v.tsvideo", *flags)
    assert (result.code, named in result.err) == (2, True)
    assert names(tmp_path) == ["frames"]


def test_results_are_replaced_only_when_asked(tilesplat, tmp_path, video):
    out = tmp_path / "out"
    assert tilesplat("decode-video", video, "-o", out, "--frames", "2:4").code == 0
    assert names(out) == ["frame_00002.ply", "frame_00003.ply"]
    assert "exists already" in tilesplat("decode-video", video, "-o", out, "--frames", "3:").err
    assert tilesplat("decode-video", video, "-o", out, "--frames", "3:99", "--overwrite").code == 0
    assert len(names(out)) == 4
    before = video.read_bytes()
    assert tilesplat("encode-video", out, "-o", video).code == 2
    assert video.read_bytes() == before
    assert tilesplat("encode-video", out, "-o", video, "--overwrite").code == 0
    assert len(frame_records(video)) == 4


@pytest.mark.parametrize("frames", ["3", "4:4", "6:", "-1:2", "a:b"])
def test_a_range_without_frames_is_refused(tilesplat, tmp_path, video, frames):
    result = tilesplat("decode-video", video, "-o", tmp_path / "out", f"--frames={frames}")
    assert (result.code, "--frames" in result.err) == (2, True)
    assert not (tmp_path / "out").exists()


def test_a_damaged_video_gives_its_intact_frames_and_names_the_lost(tilesplat, tmp_path, video):
    data, records = bytearray(video.read_bytes()), frame_records(video)
    data[records[1].end - 1] ^= 1
    video.write_bytes(data[: records[5].end - 1])
    result = tilesplat("decode-video", video, "-o", tmp_path / "out")
    assert (result.code, "frames 1 to 2, 5 are lost" in result.err) == (2, True)
    assert names(tmp_path / "out") == [f"frame_0000{number}.ply" for number in (0, 3, 4)]


def test_the_benchmark_times_each_kind_of_sequence():
    rows = {row["frames"]: row for row in video_speed.speed_rows(((1500, 1),), 3)}
    sizes = [
        rows[name]["bytes a Gaussian"] for name in ("swayed", "every value changes", "no identity")
    ]
    assert sizes == sorted(sizes)
    assert all(row["encode (fps)"] > 0 < row["decode (fps)"] for row in rows.values())


def test_the_benchmark_plots_us_below_draco(tilesplat, tmp_path, monkeypatch):
    pytest.importorskip("DracoPy")
    monkeypatch.setattr(video_quality, "QUALITIES", (40.0,))
    monkeypatch.setattr(video_quality, "DRACO_HALVINGS", (-2, 2))
    monkeypatch.setattr(
        video_quality, "comparison_views", lambda _, framing: [framing.home.within(9999)]
    )
    write_scene(scene := tmp_path / "scene.ply", cloud(1500, 1))
    plot, figures = tmp_path / "plot.svg", tmp_path / "figures.json"
    assert (
        tilesplat("bench", "--video", "--scene", scene, "--plot", plot, "--json", figures).code == 0
    )
    predicted, alone, *_ = json.loads(figures.read_text())["Splat video's size against quality"]
    assert predicted["of Draco's at equal quality"] < 0.2 < alone["of Draco's at equal quality"] < 1
    assert "Draco" in plot.read_text()


def test_overwriting_touches_no_file_but_those_of_the_same_names(tilesplat, tmp_path, video):
    (out := tmp_path / "out").mkdir()
    theirs = [out / name for name in ("frame_00001 (1).ply", "frame_1.ply", "frame_00099.ply")]
    for path in theirs:
        path.write_text(path.name)
    assert tilesplat("decode-video", video, "-o", out, "--overwrite").code == 0
    assert [path.read_text() for path in theirs] == [path.name for path in theirs]
    assert len(names(out)) == 6 + len(theirs)

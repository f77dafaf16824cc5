import errno
import hashlib
import io
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tilesplat.codec import SceneWarning, VideoReader, VideoWriter, read_scene
from tilesplat.codec.video import writer as writer_module
from tilesplat.codec.video.cpu import CpuVideo
from tilesplat.codec.video.decoder import Decoder
from tilesplat.codec.video.encoder import Encoder
from tilesplat.codec.video.payload import BadFrameError
from tilesplat.splat import InputError

from support.scene_files import assert_alike, cameras_around, cloud
from support.videos import bits, drifting, frame_records, read_video, write_video

FROZEN = Path(__file__).with_name("version-1.tsvideo")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Key frames are 0, 4 and 8."""
    scene = replace(cloud(300, 1), up=(0.0, 0.0, 1.0))
    path = tmp_path_factory.mktemp("video") / "whole.tsvideo"
    write_video(path, (drifting(scene, number) for number in range(11)), fps=24, key_interval=4)
    return path.read_bytes(), frame_records(path), [bits(frame) for frame in read_video(path)]


def survivors(tmp_path, data, expected):
    (path := tmp_path / "hurt.tsvideo").write_bytes(data)
    with VideoReader(path) as reader:
        found = dict(reader.numbered(lost=(lost := [])))
        assert all(bits(frame) == expected[number] for number, frame in found.items())
        assert sorted([*found, *(n for run in lost for n in run)]) == list(range(len(reader)))
        return list(found)


def test_the_first_frame_s_details_and_the_rate_are_kept(tmp_path):
    scene = cloud(50, 0)
    details = {"origin": (5e5, 5e6, 100.0), "up": (0.0, 0.0, 1.0), "background": (1.0, 0.5, 0.0)}
    scene = replace(scene, **details, antialiased=True, home=cameras_around(scene)[0])
    elsewhere = scene.moved_to((5e5 + 1, 5e6, 100.0))
    path = write_video(tmp_path / "v.tsvideo", [scene, elsewhere], fps=29.97, quality=100)
    with VideoReader(path) as reader:
        assert (len(reader), reader.fps) == (2, 29.97)
        found = reader[1]
    assert {name: getattr(found, name) for name in details} == details
    assert found.antialiased
    assert np.allclose(found.home.world_to_camera, scene.home.world_to_camera)
    assert_alike(found, scene, 0.008)


@pytest.mark.parametrize("counts", [[], [0], [0, 0, 40, 0, 40, 40, 0]])
def test_empty_frames_round_trip(tmp_path, counts):
    found = read_video(write_video(tmp_path / "v.tsvideo", [cloud(n, 2) for n in counts]))
    assert [(len(frame), frame.sh_degree) for frame in found] == [(n, 2) for n in counts]


def test_a_writer_that_fails_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "v.tsvideo").write_bytes(b"earlier")
    with pytest.raises(InputError, match="degree 5"), VideoWriter(path) as writer:
        writer.write(cloud(10, 0))
        writer.write(cloud(10, 5))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


@pytest.fixture
def disk(monkeypatch):
    """Writers get a file that takes half of a write and fails, while `disk.full` is set."""

    class File(io.FileIO):
        full = False

        def write(self, data):
            if self.full:
                super().write(data[: len(data) // 2])
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    monkeypatch.setattr(writer_module, "atomic_file", lambda path: File(path, "w"))
    return File


@pytest.mark.parametrize("call", ["write", "flush", "close"])
def test_a_frame_that_cannot_be_written_fails_the_next_call(tmp_path, disk, call):
    with pytest.raises(OSError, match="No space"), VideoWriter(tmp_path / "v.tsvideo") as writer:
        writer.write(scene := cloud(300, 0))
        writer.flush()
        disk.full = True
        writer.write(scene)
        getattr(writer, call)(*[scene] * (call == "write"))
        pytest.fail("the error was not raised")


def test_a_writer_that_goes_on_after_a_full_disk_has_every_frame_that_it_accepted(tmp_path, disk):
    frames = [drifting(cloud(300, 0), 9 * number) for number in range(4)]
    with VideoWriter(path := tmp_path / "v.tsvideo", quality=100) as writer:
        writer.write(frames[0])
        writer.flush()
        disk.full = True
        writer.write(frames[1])
        with pytest.raises(OSError, match="No space"):
            writer.write(frames[2])
        disk.full = False
        writer.write(frames[3])
    for found, number in zip(read_video(path), (0, 1, 3), strict=True):
        assert_alike(found, frames[number], 0.008)


def test_tensors_may_be_strided_doubles_that_need_gradients(tmp_path):
    scene = cloud(200, 1)
    odd = replace(
        scene, means=scene.means.double().requires_grad_(), sh=scene.sh.mT.contiguous().mT
    )
    paths = [write_video(tmp_path / f"{i}.tsvideo", [s]) for i, s in enumerate((scene, odd))]
    assert bits(read_video(paths[0])[0]) == bits(read_video(paths[1])[0])


def test_a_cut_video_gives_every_frame_before_the_cut_and_names_the_rest(tmp_path, whole):
    data, records, expected = whole
    for last in 0, 3, 6, 10:
        for end in records[last].end, records[last].end + 10, records[last].end + 30:
            assert survivors(tmp_path, data[:end], expected) == list(range(last + 1))
    (path := tmp_path / "cut.tsvideo").write_bytes(data[: records[6].end - 1])
    with pytest.warns(SceneWarning, match="frames 6 to 10 are lost"):
        assert len(read_video(path)) == 6


@pytest.mark.parametrize(
    "harm", ["a bit of its payload", "its head", "bytes missing", "bytes more"]
)
@pytest.mark.parametrize(("frame", "lost"), [(0, [0, 1, 2, 3]), (6, [6, 7]), (7, [7]), (10, [10])])
def test_damage_loses_only_what_depends_on_it(tmp_path, whole, harm, frame, lost):
    data, records, expected = whole
    data, record = bytearray(data), records[frame]
    if harm.startswith("bytes"):
        data[record.end - 40 : record.end - 20] = b"" if harm == "bytes missing" else bytes(99)
    else:
        data[record.offset + 5 if harm == "its head" else record.end - 9] ^= 4
    assert survivors(tmp_path, data, expected) == [n for n in range(11) if n not in lost]
    with VideoReader(tmp_path / "hurt.tsvideo") as reader, pytest.raises(InputError, match="lost"):
        reader[lost[-1]]


def test_a_video_whose_start_is_lost_is_described_by_its_end(tmp_path, whole):
    data, records, expected = whole
    assert survivors(tmp_path, bytes(100) + data[100:], expected) == list(range(11))
    with VideoReader(tmp_path / "hurt.tsvideo") as reader:
        assert (reader.fps, reader[0].up) == (24, (0, 0, 1))
    with pytest.warns(SceneWarning, match="frame rate"):
        assert survivors(tmp_path, data[records[3].offset : records[9].end], expected) == [
            *range(4, 10)
        ]


def test_a_recording_that_was_never_closed_gives_its_frames(tmp_path, whole):
    with VideoWriter(tmp_path / "v.tsvideo", 24, key_interval=4) as writer:
        for number in range(6):
            writer.write(drifting(cloud(300, 1), number))
        (partial,) = tmp_path.glob(".*.partial")
        data = partial.read_bytes()  # what has left the buffer
    assert survivors(tmp_path, data, whole[2])[:3] == [0, 1, 2]


def test_no_damage_gives_a_wrong_frame_or_another_error(tmp_path, whole):
    data, _, expected = whole
    random = np.random.default_rng(0)
    for _ in range(25):
        hurt = np.frombuffer(data, np.uint8).copy()
        for start in random.integers(12, len(data), 3):
            hurt[start : start + random.integers(1, 300)] = random.integers(256)
        with warnings.catch_warnings(action="ignore", category=SceneWarning):
            assert len(survivors(tmp_path, hurt.tobytes(), expected)) <= 11


def test_a_frame_that_lies_under_a_right_checksum_is_refused_or_finite():
    encoder, random = Encoder(CpuVideo(), 50, 30), np.random.default_rng(0)
    coded = [encoder.encode(drifting(cloud(1100, 0), number)) for number in range(2)]
    decoder, refused = Decoder(CpuVideo()), 0
    for _ in range(150):
        frames = [np.frombuffer(frame.data, np.uint8).copy() for frame in coded]
        hurt = frames[random.integers(2)]
        place = random.integers(min(len(hurt), random.choice([100, 2000, 10**6])))
        hurt[place] ^= random.integers(1, 256, dtype=np.uint8)
        try:
            for frame, data in zip(coded, frames, strict=True):
                tensors = decoder.decode(frame.key, frame.count, data.tobytes())
            assert all(torch.isfinite(tensor).all() for tensor in tensors)
        except BadFrameError:
            refused += 1
    assert refused > 75
    for count in 0, 1099, 1101, 2**24, 2**32 - 1:
        with pytest.raises(BadFrameError):
            decoder.decode(True, count, coded[0].data)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("v.tsvideo", b"", "is empty"),
        ("v.tsvideo", b"\x89TSVIDEO\x01\0\0\0TSV", "no frame"),
        ("v.tsvideo", b"\x89TSVIDEO\x02\0\0\0", "version 2"),
        ("v.mp4", b"\0\0\0 ftypisom", "not a splat video"),
        ("missing", None, "cannot be read"),
    ],
)
def test_what_is_no_video_is_refused_by_name(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        VideoReader(tmp_path / name)


def test_a_video_given_as_a_scene_is_refused_with_the_remedy():
    with pytest.raises(InputError, match="decode-video"):
        read_scene(FROZEN)


def test_the_frozen_file_of_version_1_decodes_to_the_bits_that_it_always_did():
    frames = read_video(FROZEN)
    assert [len(frame) for frame in frames] == [150, 150, 150, 0, 20]
    assert hashlib.sha256(b"".join(map(bits, frames))).hexdigest()[:16] == "670892f5e9845fd8"


@pytest.mark.parametrize("given", [{"key_interval": 1.5}, {"fps": "30"}, {"quality": None}])
def test_a_writer_refuses_an_argument_of_the_wrong_type_by_name(tmp_path, given):
    with pytest.raises(InputError, match=f"{min(given)}: .* is out of range"):
        VideoWriter(tmp_path / "a.tsvideo", **given)

"""What was assumed of a scene file reaches the user of every command that opens one."""

import gzip

import pytest

from tilesplat.codec import write_scene

from support.scene_files import cloud


def write_unmarked_spz(path):
    write_scene(path, cloud(60, 0))
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())))
    return path


@pytest.mark.parametrize(
    "command",
    ["convert-scene out.ply", "render-scene -o a.png --size 32x24", "view-scene --publish site"],
)
def test_assumed_axes_are_noted_once(tilesplat, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    name, *flags = command.split()
    result = tilesplat(name, write_unmarked_spz(tmp_path / "a.spz"), *flags)
    assert (result.code, result.err.count("--spz-axes RDF")) == (0, 1)


def test_a_note_on_every_frame_of_a_video_is_not_repeated_for_each(tilesplat, tmp_path):
    (tmp_path / "frames").mkdir()
    for number in range(5):
        write_unmarked_spz(tmp_path / f"frames/{number}.spz")
    result = tilesplat("encode-video", tmp_path / "frames", "-o", tmp_path / "a.tsvideo")
    assert (result.code, result.err.count("does not state its axes")) == (0, 2)
    assert "Further such files are not listed" in result.err

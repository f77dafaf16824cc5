"""What `--publish` tells visitors, and what it replaces."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tilesplat.codec import VideoReader, VideoWriter, read_scene, write_scene
from tilesplat.codec.tsplat.container import read_header
from tilesplat.codec.video import records
from tilesplat.splat import Camera
from tilesplat.splat.backends.registry import get_backend
from tilesplat.splat.rendering.renderer import Renderer
from tilesplat.splat.transform import transformed

from support.player import HOME, shiny_scene

UTM = 512340.0, 5412370.0, 310.0
GEOCENTRIC = 4157220.0, 671430.0, 4774690.0  # near 48.8 N, 9.2 E
GRID = 31250.0, 17770.0, 0.0  # a town's own, in which float32 still holds a picture


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def survey(kind):
    scene = replace(shiny_scene(600, 1), home=HOME, up=tuple(-HOME.rotation[1]))
    scene = scene.select(scene.means.norm(dim=1) < 10)
    if kind == "origin":
        return replace(scene, origin=UTM)
    if kind == "positions":
        scene = replace(scene, origin=GRID).moved_to((0, 0, 0))
        scene.means[0] = 0  # as tools leave a dead Gaussian
        return replace(scene, up=None)
    turn = Rotation.align_vectors([GEOCENTRIC], [scene.up])[0].as_matrix()
    return replace(transformed(scene, turn), origin=GEOCENTRIC)


def write(name, scene):
    if name == "frames":
        Path(name).mkdir()
        for number in range(2):
            write_scene(f"frames/frame_{number}.ply", scene)
    elif name.endswith("tsvideo"):
        with VideoWriter(name, quality=80) as writer:
            for _ in range(2):
                writer.write(scene)
    else:
        write_scene(name, scene)


def last_scene(path):
    if path.suffix != ".tsvideo":
        return read_scene(path / "frame_1.ply" if path.is_dir() else path)
    with VideoReader(path) as reader:
        return reader[1]


def all_notes(path):
    """Wherever in the file they are."""
    text, decoder = path.read_bytes().decode("latin-1"), json.JSONDecoder()
    return [decoder.raw_decode(text, found.start())[0] for found in re.finditer('{"origin', text)]


def first_picture(scene, notes):
    """As the player frames it, drawn from beside the camera so that float32 loses nothing."""
    stated = dict(notes["framing"]["camera"])
    camera = Camera(np.array([*stated.pop("world_to_camera"), (0, 0, 0, 1)]), **stated)
    beside = replace(scene, origin=(0, 0, 0)).moved_to(tuple(camera.position))
    return Renderer(beside, get_backend("cpu")).draw(camera.relative_to(camera.position)).color


@pytest.mark.parametrize("name", ["a.ply", "a.tsplat", "a.tsvideo", "frames"])
@pytest.mark.parametrize("kind", ["origin", "positions", "geocentric"])
def test_a_survey_s_place_is_left_out_and_its_picture_stays(tilesplat, kind, name):
    write(name, survey(kind))
    result = tilesplat("view-scene", name, "--publish", "site")
    assert (result.code, "--keep-coordinates" in result.err) == (0, True)
    [file] = Path("site").glob("scene.*")
    notes, shown, source = all_notes(file), last_scene(file), last_scene(Path(name))
    assert notes and all(one["origin"] == [0, 0, 0] for one in notes)
    places = shown.means, shown.home.position, notes[0]["framing"]["centre"]
    assert max(np.abs(np.asarray(place)).max() for place in places) < 20
    if kind == "geocentric":
        np.testing.assert_allclose(
            [shown.up, notes[0]["framing"]["up"]], [[0, 0, 1]] * 2, atol=1e-5
        )

    assert tilesplat("view-scene", name, "--publish", "kept", "--keep-coordinates").code == 0
    kept = last_scene(Path("kept", file.name))
    assert kept.origin == source.origin
    torch.testing.assert_close(
        kept.means.quantile(0.5, 0), source.means.quantile(0.5, 0), atol=0.05, rtol=0
    )
    wanted = first_picture(source, all_notes(Path("kept", file.name))[0])
    error = (first_picture(shown, notes[0]) - wanted).square().mean()
    assert wanted.std() > 0.05 and -10 * error.log10() > 37.8
    if kind == "origin":
        assert shown.means.equal(kept.means) and shown.sh.equal(kept.sh)


def test_whatever_else_a_file_says_is_left_out(tilesplat):
    write_scene("a.tsplat", scene := shiny_scene(600, 1))
    with Path("a.tsplat").open("rb") as file:
        header, chunks = read_header(Path("a.tsplat"), file), file.read()
    notes, secret = json.loads(header.notes), {"from": "/home/someone/IMG_1.jpg"}
    notes = notes | secret | {"framing": notes["framing"] | secret}
    Path("b.tsplat").write_bytes(
        replace(header, notes=json.dumps(notes).encode()).encoded() + chunks
    )
    assert tilesplat("view-scene", "b.tsplat", "--publish", "site").code == 0
    assert Path("site/scene.tsplat").read_bytes() == Path("a.tsplat").read_bytes()

    write("a.tsvideo", replace(scene, origin=UTM))
    with Path("a.tsvideo").open("rb+") as file:
        for record in list(records.records_from(file, 0))[-2:]:  # the index, and the spare notes
            file.seek(record.offset)
            file.write(b"?")
    assert tilesplat("view-scene", "a.tsvideo", "--publish", "video").code == 0
    assert b"5412370" not in Path("video/scene.tsvideo").read_bytes()


@pytest.mark.parametrize("name", ["scene.tsplat", "player/main.js"])
def test_overwriting_spares_a_file_of_the_same_name_that_was_not_published(tilesplat, name):
    write_scene("a.ply", shiny_scene(600, 1))
    Path("site/player").mkdir(parents=True)
    Path("site", name).write_text("mine")
    result = tilesplat("view-scene", "a.ply", "--publish", "site", "--overwrite")
    assert (result.code, name in result.err, Path("site", name).read_text()) == (2, True, "mine")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("convert-scene a.ply b.spz", "b.spz"),
        ("render-scene a.ply -o b.png --size 32x32", "b.png"),
        ("view-scene a.ply --publish .", "scene.tsplat"),
    ],
)
def test_a_command_replaces_a_private_file_through_its_link(tilesplat, command, name):
    write_scene("a.ply", shiny_scene(600, 1))
    assert tilesplat(*command.split()).code == 0
    whole, real = Path(name).read_bytes(), Path(name).rename("real")
    real.write_text("old"), real.chmod(0o600), Path(name).symlink_to(real)
    assert tilesplat(*command.split(), "--overwrite").code == 0
    assert (Path(name).is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert real.read_bytes() == whole

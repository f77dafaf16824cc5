"""Reading cameras and checkpoints, meshing, converting and coding videos, as a program does."""

from dataclasses import replace

import numpy as np
import pytest

from tilesplat.codec import (
    SceneWarning,
    VideoReader,
    audit_mesh,
    convert_scene,
    decode_video,
    encode_video,
    mesh_scene,
    read_cameras,
    read_scene,
    write_mesh,
)
from tilesplat.distributed import Cluster
from tilesplat.splat import InputError, extract_mesh

from support.meshes import cube
from support.playback import swirling, write_folder
from support.surface import ROOT
from support.training import same_scene, train


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_cameras_are_read_from_a_run_its_file_or_its_capture(finished_run, tiny_folder, tiny):
    for path in finished_run, str(finished_run / "cameras.json"), tiny_folder:
        found = read_cameras(path)
        assert [(one.name, one.photo) for one in found] == [(v.name, v.path) for v in tiny.views]
        assert np.allclose(found[3].camera.world_to_camera, tiny.views[3].camera.world_to_camera)
    moved = read_cameras(tiny_folder, origin=(1, 2, 3))[0].camera
    assert np.allclose(moved.position + np.array([1, 2, 3]), tiny.views[0].camera.position)


def test_a_checkpoint_gives_its_trainer_s_scene(tilesplat, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("tilesplat.splat.train.checkpoint.PIECE", 256)
    survey = replace(tiny, origin=(500_000.0, 4_000_000.0, 0.0))
    trainer = train(survey, steps=10, background=(1.0, 1.0, 1.0), antialiased=True)
    (run := tmp_path / "run").mkdir()
    trainer.save(run / "checkpoint.safetensors")
    trainer.save("any name")
    wanted = trainer.scene()
    for path in run, "any name":
        found = read_scene(path)
        assert same_scene(found, wanted) and len(found) > 256
        for name in "origin", "up", "background", "antialiased":
            assert getattr(found, name) == getattr(wanted, name)
        assert np.array_equal(found.home.world_to_camera, wanted.home.world_to_camera)
    assert tilesplat("render-scene", run, "-o", "a.png", "--size", "32x24").code == 0
    (cut := tmp_path / "cut.safetensors").write_bytes((tmp_path / "any name").read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        read_scene(cut)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_checkpoint_is_read_with_a_warning_of_what_it_lacks(version):
    with pytest.warns(SceneWarning, match="did not record its origin"):
        scene = read_scene(ROOT / f"tests/splat/train/checkpoint-v{version}.safetensors")
    assert len(scene) and scene.means.isfinite().all() and scene.home is None


def test_two_calls_write_the_command_s_mesh(finished_run, tmp_path, capsys):
    pytest.importorskip("open3d")
    options = {"faces": 500, "memory": 0.01, "up": (0, 0.1, 2), "backend": "cpu"}
    report = mesh_scene(finished_run, "theirs.glb", **options)
    scene = read_scene(finished_run)
    scene = replace(scene, means=scene.means.double().requires_grad_())  # as in a user's own loop
    mesh = extract_mesh(scene, read_cameras(finished_run), **options)
    write_mesh("ours.glb", mesh)
    assert (tmp_path / "ours.glb").read_bytes() == (tmp_path / "theirs.glb").read_bytes()
    mesh_scene(finished_run, "listed.glb", cameras=read_cameras(finished_run), **options)
    assert (tmp_path / "listed.glb").read_bytes() == (tmp_path / "theirs.glb").read_bytes()
    with pytest.raises(InputError, match=r"^backend"):  # it would mesh a sample of the scene
        mesh_scene(finished_run, "shared.glb", backend=Cluster(max_resident=4096))
    assert audit_mesh("ours.glb")["faces"] == report["faces"] == len(mesh.faces) > 400
    assert capsys.readouterr() == ("", "")


def test_a_conversion_tells_its_error(finished_run, capsys):
    assert convert_scene(finished_run, "same.ply").psnr == 100
    assert 15 < convert_scene("same.ply", "flat.ply", sh_degree=0).psnr < 100
    assert read_scene("flat.ply").sh_degree == 0 and capsys.readouterr() == ("", "")


def test_a_folder_is_encoded_and_a_range_of_it_decoded(tmp_path, capsys):
    write_folder(tmp_path / "in", swirling(50, 0, 4))
    counts = []
    assert encode_video("in", "a.tsvideo", fps=12).frames == 4
    decode_video("a.tsvideo", "out", frames=range(2, 9), on_progress=lambda *n: counts.append(n))
    assert counts == [("Decoding", 1, 2), ("Decoding", 2, 2)] and capsys.readouterr() == ("", "")
    with VideoReader("a.tsvideo") as reader:
        assert reader.fps == 12 and read_scene("out/frame_00003.ply").means.equal(reader[3].means)
    with pytest.raises(InputError, match="consecutive"):
        decode_video("a.tsvideo", "other", frames=range(0, 4, 2))


def test_an_interrupted_encoding_leaves_nothing(tmp_path):
    def interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    write_folder(tmp_path / "in", swirling(50, 0, 4))
    with pytest.raises(KeyboardInterrupt):
        encode_video("in", "a.tsvideo", on_progress=interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda run: extract_mesh(run), "not Gaussians"),
        (lambda run: extract_mesh(read_scene(run), str(run)), "read_cameras"),
        (lambda run: extract_mesh(read_scene(run), faces=1e5), "^faces"),
        (lambda run: extract_mesh(read_scene(run), bounds=(0, 1)), "^bounds"),
        (lambda run: mesh_scene(read_scene(run), "a.glb"), "extract_mesh"),
        (lambda run: write_mesh("a.glb", read_scene(run)), "not a Mesh"),
        (lambda run: write_mesh("a.glb", replace(cube(), faces=cube().faces - 1)), "a vertex"),
        (lambda run: write_mesh("a.glb", replace(cube(), up=(0, 0, 0))), "no direction"),
        (lambda run: convert_scene(run, "a.ply", texture="bc1"), "^texture"),
        (lambda run: convert_scene(run, "a.ply", sh_degree=-1), "^sh_degree"),
        (lambda run: convert_scene(read_scene(run), "a.ply"), "write_scene"),
        (lambda run: convert_scene(run, None), "^output: it is a NoneType"),
        (lambda run: encode_video([read_scene(run)], "a.tsvideo"), "VideoWriter"),
        (lambda run: decode_video("~no-such-user/a.tsvideo", "a"), "no-such-user"),
        (lambda run: encode_video(run, "a.mp4"), "Give output a name"),
    ],
)
def test_bad_arguments_are_refused_by_their_own_names(finished_run, tmp_path, call, said):
    with pytest.raises(InputError, match=said) as refusal:
        call(finished_run)
    assert "--" not in str(refusal.value) and not list(tmp_path.iterdir())

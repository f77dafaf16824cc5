import io
import json
import struct
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

from tilesplat.codec import SceneWarning, read_scene, write_scene
from tilesplat.codec.sog.kmeans import fit_codebook, fit_palette
from tilesplat.splat import InputError

from support.scene_files import (
    altered_documents,
    assert_alike,
    assert_refused_cheaply,
    cloud,
    reads_or_is_refused,
    round_trip,
    survives_damage,
)


@pytest.fixture
def folder(tmp_path):
    """An unbundled scene, beside its archive a.sog."""
    write_scene(tmp_path / "a.sog", cloud(30, 1))
    with zipfile.ZipFile(tmp_path / "a.sog") as archive:
        archive.extractall(tmp_path / "scene")
    return tmp_path / "scene"


def edit(folder, change):
    meta = json.loads((folder / "meta.json").read_text())
    change(meta)
    (folder / "meta.json").write_text(json.dumps(meta))


def zipped(folder, prefix="", compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path := folder.parent / "b.sog", "w", compression) as archive:
        for file in sorted(folder.iterdir()):
            archive.write(file, prefix + file.name)
    return path


def test_archive_folder_and_description_are_the_same_scene(folder):
    expected = read_scene(folder.parent / "a.sog")
    meta = folder / "meta.json"
    assert json.loads(meta.read_text())["version"] == 2
    meta.write_text(json.dumps(json.loads(meta.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    for path in (folder, meta, zipped(folder, "scene/")):
        assert_alike(read_scene(path), expected, 0)


def test_version_1_has_ranges_in_place_of_codebooks(folder):
    def to_version_1(meta):
        meta["means"]["shape"] = [meta.pop("count"), 3]
        del meta["version"]
        for name, ends in (("scales", 3), ("sh0", 4), ("shN", 0)):
            low, high = ([end] * ends or end for end in (-2, 3.1))
            meta[name] = {"files": meta[name]["files"], "mins": low, "maxs": high}

    def first_pixels(name, count=1):
        return np.asarray(Image.open(folder / f"{name}.webp").convert("RGBA"))[0, :count] / 50 - 2

    edit(folder, to_version_1)
    scene = read_scene(folder)
    np.testing.assert_allclose(scene.log_scales[0], first_pixels("scales")[0, :3], atol=1e-5)
    base = [*scene.sh[0, 0], scene.logit_opacities[0]]
    np.testing.assert_allclose(base, first_pixels("sh0")[0], atol=1e-5)
    np.testing.assert_allclose(scene.sh[0, 1:], first_pixels("shN_centroids", 3)[:, :3], atol=1e-5)


def test_colour_under_an_alpha_of_zero_is_kept(tmp_path):
    scene = cloud(30, 0)
    scene.logit_opacities[:] = -20
    assert_alike(round_trip(tmp_path / "a.sog", scene)[0], scene, 0.02)


@pytest.mark.parametrize(
    "name",
    ["../quats.webp", "x/../../quats.webp", "..\\quats.webp", "C:quats.webp", "{}/quats.webp"],
)
def test_file_outside_the_folder_is_refused(folder, name):
    (folder / "quats.webp").rename(folder.parent / "quats.webp")
    edit(folder, lambda meta: meta["quats"].update(files=[name.format(folder.parent)]))
    for path in (folder, zipped(folder)):
        with pytest.raises(InputError, match="outside the scene's folder"):
            read_scene(path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda meta: meta.update(version=4, means=[]), "SOG version 4; the newest"),
        (lambda meta: meta.update(count=10**13), "GB of memory"),
        (lambda meta: meta.update(count=1_000_000), "pixels for 1,000,000"),
        (lambda meta: meta["shN"].update(count=3), "past the end of the SH palette"),
        (lambda meta: meta["shN"].update(bands=2), "fits no SH degree"),
        (lambda meta: meta["quats"].update(files=["absent.webp"]), "absent.webp"),
        (lambda meta: meta["quats"].update(files=["sh0.webp"]), "packed rotations"),
        (lambda meta: meta["scales"].update(codebook=[0]), "whole codebook"),
    ],
)
def test_description_that_does_not_fit_the_images_is_refused(folder, change, words):
    edit(folder, change)
    assert_refused_cheaply(folder, words)
    assert_refused_cheaply(zipped(folder), words)


@pytest.mark.parametrize(
    ("name", "pixel"), [("quats.webp", (9, 9, 9, 7)), ("shN_labels.webp", (255, 255, 0, 255))]
)
def test_one_bad_pixel_costs_one_gaussian(folder, name, pixel):
    whole, image = read_scene(folder), Image.open(folder / name).convert("RGBA")
    image.putpixel((0, 0), pixel)
    image.save(folder / name, lossless=True, exact=True)
    with pytest.warns(SceneWarning, match="dropped 1 of"):
        assert_alike(read_scene(folder), whole.select(torch.arange(1, len(whole))), 0)


def test_a_2dgs_model_is_flat_and_an_unknown_one_is_reported(folder):
    whole = read_scene(folder)
    edit(folder, lambda meta: meta.update(model="2dgs"))
    flat = read_scene(folder)
    assert flat.scales[:, 2].max() < 1e-8 and torch.equal(flat.scales[:, :2], whole.scales[:, :2])
    edit(folder, lambda meta: meta.update(model="beta"))
    with pytest.warns(SceneWarning, match="'beta' is not known"):
        read_scene(folder)


def test_huge_or_lossy_image_is_refused_before_it_is_opened(folder, monkeypatch):
    lossless, lossy = (folder / "means_l.webp").read_bytes(), io.BytesIO()
    Image.new("RGB", (8, 8)).save(lossy, "WEBP")
    extended = b"WEBPVP8X" + struct.pack("<II", 10, 0) + b"\xff" * 6 + lossless[12:]
    monkeypatch.delattr(Image, "open")
    for content, words in (
        (lossless[:21] + b"\xff\xff\xff\x0f" + lossless[25:], "16384x16384"),
        (b"RIFF" + struct.pack("<I", len(extended)) + extended, "16777216x16777216"),
        (lossy.getvalue(), "not a lossless WebP"),
    ):
        (folder / "means_l.webp").write_bytes(content)
        assert_refused_cheaply(folder, words)


def test_entry_that_inflates_too_far_is_refused_whatever_size_it_states(folder):
    (folder / "means_l.webp").write_bytes(bytes(1 << 25))
    path = zipped(folder)
    assert_refused_cheaply(path, "33,554,432 bytes, but can need at most")
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", 1 << 25), struct.pack("<I", 99)))
    assert_refused_cheaply(path, "larger inside than it states")
    (folder / "means_l.webp").write_bytes(b"")
    assert_refused_cheaply(zipped(folder, compression=zipfile.ZIP_BZIP2), "unusual compression")


def test_any_altered_description_or_image_reads_or_is_refused(folder):
    survives_damage(folder / "meta.json", folder / "shN_labels.webp", rounds=60)
    with zipfile.ZipFile(folder.parent / "a.sog") as archive:
        archive.extractall(folder)
    outcomes = set()
    for meta in altered_documents(json.loads((folder / "meta.json").read_text())):
        (folder / "meta.json").write_text(json.dumps(meta))
        outcomes.add(reads_or_is_refused(folder / "meta.json"))
    assert outcomes == {True, False}


def test_palette_finds_clusters_and_spends_itself_on_what_shows():
    random = np.random.default_rng(0)
    points = random.normal(size=(300, 9)).astype(np.float32)[random.integers(300, size=9000)]
    entries, labels = fit_palette(points, np.full(9000, 1 / 9000))
    assert len(entries) <= 1024 and np.abs(entries[labels] - points).max() < 1e-3
    points = random.normal(scale=0.1, size=(9000, 24)).astype(np.float32)
    weights = np.where(np.arange(9000) < 500, 1, 1e-3)
    entries, labels = fit_palette(points, weights / weights.sum())
    errors = np.linalg.norm(entries[labels] - points, axis=1)
    assert len(entries) < 4500 and errors[:500].mean() < errors[500:].mean() / 10


def test_codebook_is_near_the_best_possible_despite_a_wild_value():
    values = np.random.default_rng(0).normal(size=(30000, 3)).astype(np.float32)
    values[0, 0] = 1e20
    codebook, indices = fit_codebook(values, np.ones(30000))
    best = np.sqrt(np.sqrt(3) * np.pi / 2) / 256  # Panter and Dite's, for a normal distribution
    assert (codebook[indices] - values)[1:].std() < 1.1 * best
    assert codebook[indices[0, 0]] == pytest.approx(1e20) and (np.diff(codebook) >= 0).all()


def test_real_scene_reads_as_splat_transform_decoded_it(data):
    scene, expected = (read_scene(data / f"scenes/playbot_small{end}") for end in ("", ".ply"))
    for name in ("means", "quats", "log_scales", "opacities", "sh"):
        torch.testing.assert_close(getattr(scene, name), getattr(expected, name))

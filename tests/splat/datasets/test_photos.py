import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tilesplat.splat import InputError, load_capture
from tilesplat.splat.datasets.images.decode import decode_photo

from support.captures import assert_same_views, make_model, save_image, write_colmap


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


@pytest.mark.parametrize("tag", [3, 6, 8])
def test_exif_orientation_is_ignored_when_the_stored_pixels_fit(tmp_path, tag):
    model = make_model()
    write_colmap(tmp_path, model)
    save_image(tmp_path / "images/000.png", model.shots[0].pixels, exif=orientation(tag))
    assert_same_views(load_capture(tmp_path), model)


@pytest.mark.parametrize(("tag", "turns"), [(6, 1), (8, -1)])
def test_exif_orientation_is_applied_when_only_the_upright_photo_fits(tmp_path, tag, turns):
    model = make_model()
    write_colmap(tmp_path, model)
    mask = np.tri(30, 40, dtype=np.uint8) * 255
    for shot, stored_mask in zip(model.shots, (mask, np.rot90(mask, turns)), strict=False):
        stored = np.rot90(shot.pixels, turns)
        save_image(tmp_path / "images" / shot.name, stored, exif=orientation(tag))
        save_image(tmp_path / "masks" / shot.name, stored_mask)
    capture = load_capture(tmp_path)
    assert_same_views(capture, model)
    for view in capture.views[:2]:
        np.testing.assert_array_equal(view.mask, mask)


@pytest.mark.parametrize(("shape", "change"), [((40, 30), "rotated"), ((20, 40), "cropped")])
def test_photos_of_another_shape_are_refused_not_squashed(tmp_path, shape, change):
    write_colmap(tmp_path, make_model())
    for index in 1, 2, 3:
        save_image(tmp_path / f"images/00{index}.png", np.zeros(shape, np.uint8))
    with pytest.raises(InputError, match=rf"(?s)40x30.*001\.png is {shape[1]}x.*{change}"):
        load_capture(tmp_path)


def test_grey_palette_and_16_bit_photos_keep_their_brightness(tmp_path):
    images = write_colmap(tmp_path, make_model()) / "images"
    grey = (np.arange(1200) % 256).astype(np.uint8).reshape(30, 40)
    save_image(images / "000.png", grey)
    save_image(images / "001.png", grey.astype(np.uint16) * 257)
    Image.fromarray(grey).convert("P").save(images / "002.png")
    Image.fromarray(grey).convert("RGBA").save(images / "003.png")
    for view in load_capture(tmp_path).views:
        np.testing.assert_array_equal(view.pixels, np.dstack([grey] * 3))


def test_colour_under_zero_alpha_has_no_effect_after_resizing(tmp_path):
    model = make_model(1)
    alpha = np.random.default_rng(0).choice(np.array([0, 128, 255], np.uint8), (30, 40, 1))
    model.shots[0].pixels = np.dstack([model.shots[0].pixels, alpha])
    pixels = load_capture(write_colmap(tmp_path, model), downscale=2).views[0].pixels
    premultiplied = np.dstack([model.shots[0].pixels[..., :3] * (alpha / 255), alpha])
    expected = premultiplied.reshape(15, 2, 20, 2, 4).mean(axis=(1, 3))
    np.testing.assert_allclose(pixels, expected, atol=1)


def test_masks_are_found_by_either_name_and_never_let_a_masked_pixel_in(tmp_path):
    model = make_model()
    for shot in model.shots:
        shot.name = f"left/{shot.name[:3]}.jpg"
    write_colmap(tmp_path, model)
    mask = np.ones((30, 40), np.uint8)
    mask[:, :11] = 0
    save_image(tmp_path / "masks/left/000.png", mask)
    save_image(tmp_path / "masks/left/001.jpg.png", 255 * mask.repeat(2, 0).repeat(2, 1))
    save_image(tmp_path / "masks/left/002.png", np.full((30, 40), 255, np.uint8))
    capture = load_capture(tmp_path, downscale=2)
    for view in capture.views[:2]:
        assert view.mask.dtype == np.uint8 and view.mask.flags.c_contiguous
        assert view.mask.tolist() == [[0] * 6 + [255] * 14] * 15
    assert capture.views[2].mask is None and capture.views[3].mask is None
    assert "3 of 4 photos have a mask." in capture.notes


def test_damaged_or_misshapen_mask_of_the_only_photo_is_refused(tmp_path):
    write_colmap(tmp_path, make_model(1))
    save_image(tmp_path / "masks/000.png", np.ones((30, 30), np.uint8))
    with pytest.raises(InputError, match="mask is 30x30"):
        load_capture(tmp_path)
    (tmp_path / "masks/000.png").write_bytes(b"junk")
    with pytest.raises(InputError, match="mask cannot be read"):
        load_capture(tmp_path)


def test_missing_cut_and_empty_photos_are_named_and_the_rest_stay_paired(tmp_path):
    model = make_model(5)
    images = write_colmap(tmp_path, model) / "images"
    (images / "000.png").unlink()
    save_image(images / "001.png", model.shots[1].pixels, format="JPEG", quality=100)
    whole = (images / "001.png").read_bytes()
    (images / "001.png").write_bytes(whole[: len(whole) // 2])
    (images / "003.png").write_bytes(b"")
    capture = load_capture(tmp_path, hold_out=True)
    model.shots = model.shots[2::2]
    assert_same_views(capture, model)
    assert [view.held_out for view in capture.views] == [True, False]
    assert all(name in " ".join(capture.notes) for name in ("000.png", "001.png", "003.png"))


def test_a_chunk_that_claims_gigabytes_is_given_none(tmp_path):
    Image.new("RGB", (4, 3), "red").save(path := tmp_path / "a.png")
    before, _, after = path.read_bytes().partition(b"IDAT")
    path.write_bytes(before[:-4] + struct.pack(">I", 2**31 - 1) + b"IDAT" + after)
    decode_photo(path)  # Pillow's imports are not the point
    tracemalloc.start()
    pixels, peak = decode_photo(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (pixels == (255, 0, 0)).all() and peak < 1e7


def test_capture_with_no_photo_left_is_refused(tmp_path):
    photo = write_colmap(tmp_path, make_model(1)) / "images/000.png"
    with pytest.raises(InputError, match="no photo is left to train on"):
        load_capture(tmp_path, hold_out=True)
    photo.write_bytes(b"")
    with pytest.raises(InputError, match="none of its photos can be used"):
        load_capture(tmp_path)
    photo.unlink()
    with pytest.raises(InputError, match="none of the 1 photos"):
        load_capture(tmp_path)


def test_heic_photos_are_decoded_beside_others_and_a_cut_one_is_named(tmp_path):
    model = make_model()
    for shot, name in zip(model.shots, ["a.HEIC", "b.heic", "c.jpg", "d.heic"], strict=True):
        shot.name = name
    images = write_colmap(tmp_path, model) / "images"
    whole = (Path(__file__).parent / "ramp.heic").read_bytes()  # red across and green down
    portrait = (Path(__file__).parent / "ramp_portrait.heic").read_bytes()  # the same, and a tag
    for name, content in ("a.HEIC", whole), ("b.heic", portrait), ("d.heic", whole[:-40]):
        (images / name).write_bytes(content)
    capture = load_capture(tmp_path)
    assert [view.name for view in capture.views] == ["a.HEIC", "b.heic", "c.jpg"]
    assert "Skipped d.heic" in capture.notes[0]
    rows, columns = np.indices((30, 40))
    ramp = np.dstack([6 * columns, 8 * rows, np.full((30, 40), 90)])
    for view in capture.views[:2]:
        assert np.abs(view.pixels - ramp).mean() < 3


def test_cmyk_deep_colour_and_other_formats_load_as_rgb(tmp_path):
    model, color = make_model(), (200, 120, 40)
    images = write_colmap(tmp_path, model) / "images"
    flat = Image.new("RGB", (40, 30), color)
    flat.convert("CMYK").save(images / "000.png", "JPEG", quality=100)
    flat.convert("CMYK").save(images / "001.png", "TIFF")
    flat.save(images / "002.png", "WEBP", lossless=True)
    deep = (np.asarray(flat, np.uint16) * 257).astype(">u2").reshape(30, -1)
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", 40, 30, 16, 2),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in deep)),
        b"IEND": b"",
    }
    packed = (
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
        for kind, body in chunks.items()
    )
    (images / "003.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))
    pixels = [view.pixels for view in load_capture(tmp_path).views]
    np.testing.assert_allclose(pixels, np.broadcast_to(color, (4, 30, 40, 3)), atol=1)


@pytest.mark.parametrize("filler", [b"\xff\xd9", bytes(9000)], ids=["end marker", "zeros"])
def test_cut_jpeg_that_was_filled_up_is_skipped_and_a_whole_one_is_not(tmp_path, filler):
    model = make_model(3)
    model.shots[2].pixels[10:] = 128  # like the decoder's filler
    images = write_colmap(tmp_path, model) / "images"
    for shot, kept in zip(model.shots, (0.6, 1, 1), strict=True):
        save_image(images / shot.name, shot.pixels, format="JPEG", quality=100)
        whole = (images / shot.name).read_bytes()
        (images / shot.name).write_bytes(whole[: int(kept * len(whole))] + filler)
    capture = load_capture(tmp_path)
    assert [view.name for view in capture.views] == ["001.png", "002.png"]
    assert "000.png (cut short" in capture.notes[0]


def test_masks_of_other_tools_are_found_and_fitted(tmp_path):
    model, mask = make_model(), np.tri(30, 40, dtype=np.uint8)
    write_colmap(tmp_path, model)
    save_image(tmp_path / "masks/000_mask.png", mask.astype(np.uint16))
    save_image(tmp_path / "images/001.png.mask.png", mask > 0)
    save_image(tmp_path / "Masks_2/002.PNG", np.dstack([0 * mask, 255 * mask]))
    save_image(tmp_path / "images/003.png", model.shots[3].pixels, exif=orientation(6))
    save_image(tmp_path / "masks/003.png", np.rot90(mask, -1))  # drawn on the upright picture
    np.testing.assert_array_equal([v.mask for v in load_capture(tmp_path).views], [255 * mask] * 4)


def test_photo_in_another_format_than_listed_is_found_unless_it_has_its_own_pose(tmp_path):
    model = make_model(3)
    model.shots[1].name = "002.jpg"
    images = write_colmap(tmp_path, model) / "images"
    (images / "000.png").rename(images / "000.webp")
    (images / "002.jpg").unlink()
    model.shots[0].name = "000.webp"
    del model.shots[1]
    assert_same_views(load_capture(tmp_path), model)


def test_capture_in_a_format_that_cannot_be_decoded_is_refused_with_the_remedy(tmp_path):
    model = make_model(1)
    model.shots[0].name = "a.CR3"
    (write_colmap(tmp_path, model) / "images/a.CR3").write_bytes(b"\0\0\0\x18ftypcrx ")
    with pytest.raises(InputError, match="Export them as JPEG"):
        load_capture(tmp_path)

"""Photos in any colour space load as sRGB. The reference is float64, from the standards."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from tilesplat.splat import load_capture
from tilesplat.splat.datasets.images.decode import decode_mask, decode_photo

from support.captures import make_model, save_image, write_colmap

# Linear RGB to XYZ under D50, as the published profiles have them.
TO_XYZ = {
    "sRGB": [[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]],
    "P3": [[0.51512, 0.29198, 0.15710], [0.24120, 0.69225, 0.06657], [-0.00105, 0.04189, 0.78407]],
    "Adobe": [
        [0.60974, 0.20528, 0.14919],
        [0.31111, 0.62567, 0.06322],
        [0.01947, 0.06087, 0.74457],
    ],
    "ProPhoto": [[0.79767, 0.13519, 0.03134], [0.28804, 0.71188, 0.00009], [0, 0, 0.82491]],
    "2020": [
        [0.67348, 0.16566, 0.12505],
        [0.27904, 0.67534, 0.04562],
        [-0.00193, 0.02998, 0.79684],
    ],
}
GAMMAS = {"Adobe": 563 / 256, "ProPhoto": 1.8}  # the others have sRGB's curve
COLORS = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
FLAT = COLORS[:2, :3].repeat(32, 0).repeat(32, 1)  # for lossy formats


def decoded(signal):
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def encoded(light):
    light = light.clip(0, 1)
    return 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def in_srgb(signal, space, gamma=None):
    gamma = gamma or GAMMAS.get(space)
    light = signal**gamma if gamma else decoded(signal)
    return encoded(light @ np.linalg.solve(TO_XYZ["sRGB"], TO_XYZ[space]).T)


def assert_close(found, expected):
    errors = np.abs(found - expected)
    assert errors.mean() < 0.4 and errors.max() < 2


def profile(space, gamma=None):
    """A matrix profile, or a grey one if `space` is None."""

    def fixed(*values):
        return struct.pack(f">{len(values)}i", *(round(value * 65536) for value in values))

    srgb = b"\0\3\0\0" + fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    gamma = gamma or GAMMAS.get(space)
    curve = b"para\0\0\0\0" + (bytes(4) + fixed(gamma) if gamma else srgb)
    white, text = fixed(0.9642, 1, 0.8249), f"{space}".encode().ljust(12, b"\0")
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white, b"desc": b"text\0\0\0\0" + text}
    for channel, column in zip(b"rgb", np.transpose(TO_XYZ[space]) if space else (), strict=False):
        tags[b"%cXYZ" % channel] = b"XYZ \0\0\0\0" + fixed(*column)
        tags[b"%cTRC" % channel] = curve
    tags |= {} if space else {b"kTRC": curve}
    table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, body in tags.items():
        table, end = table + name + struct.pack(">II", end, len(body)), end + len(body)
    kinds = b"mntr" + (b"RGB " if space else b"GRAY") + b"XYZ "
    header = struct.pack(">I4xB3x12s12x4s28x12s48x", end, 4, kinds, b"acsp", white)
    return header + table + b"".join(tags.values())


def png_chunk(kind, body):
    return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)


def write_deep_png(path, levels, kind, body):
    height, width, channels = levels.shape
    rows = b"".join(b"\0" + row.tobytes() for row in levels.astype(">u2"))
    head = struct.pack(">IIBB3x", width, height, 16, {1: 0, 3: 2}[channels])
    chunks = (b"IHDR", head), (kind, body), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks))


@pytest.mark.parametrize("space", ["P3", "Adobe", "ProPhoto"])
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP", "JPEG", "AVIF"])
def test_an_icc_profile_is_applied(tmp_path, kind, space):
    save_image(path := tmp_path / "a", COLORS, format=kind, icc_profile=profile(space))
    with Image.open(path) as image:
        stored = np.array(image)
    assert_close(decode_photo(path), in_srgb(stored / 255, space))


@pytest.mark.parametrize(
    "tags",
    [{"icc_profile": profile("P3")}, {"color_primaries": 12, "transfer_characteristics": 13}],
)
def test_heic_is_converted_by_its_profile_or_its_code_points(tmp_path, tags):
    pillow_heif = pytest.importorskip("pillow_heif")
    heif = pillow_heif.from_pillow(Image.fromarray(FLAT))
    heif.save(tmp_path / "plain.heic", quality=-1, chroma=444)
    heif.save(tmp_path / "p3.heic", quality=-1, chroma=444, **tags)
    stored = decode_photo(tmp_path / "plain.heic")
    assert_close(decode_photo(tmp_path / "p3.heic"), in_srgb(stored / 255, "P3"))


@pytest.mark.parametrize(("code", "space"), [(12, "P3"), (9, "2020")])
def test_code_points_of_avif_and_png_are_applied(tmp_path, code, space):
    save_image(path := tmp_path / "a", COLORS, format="AVIF")
    stored = decode_photo(path)
    before, box, after = path.read_bytes().partition(b"colrnclx")
    path.write_bytes(before + box + code.to_bytes(2) + after[2:])
    assert_close(decode_photo(path), in_srgb(stored / 255, space))
    write_deep_png(path, COLORS * np.uint16(257), b"cICP", bytes([code, 13, 0, 1]))
    assert_close(decode_photo(path), in_srgb(COLORS / 255, space))


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_keeps_what_is_under_half_of_white_and_rolls_off_the_rest(tmp_path, transfer):
    light = np.concatenate([decoded(COLORS[:1] / 255) / 2, np.linspace([[1] * 3], 4.9, 40, axis=1)])
    nits = 203 * light @ np.linalg.solve(TO_XYZ["2020"], TO_XYZ["sRGB"]).T
    if transfer == 16:
        power = (nits / 10000) ** 0.1593018
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.6780, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
        high = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)
    write_deep_png(
        path := tmp_path / "a", np.rint(signal * 65535), b"cICP", bytes([9, transfer, 0, 1])
    )
    dim, bright = decode_photo(path).astype(int)
    assert_close(dim, encoded(light[0]))
    assert 215 < bright[0, 1] < 235 and bright[-1, 1] == 255 and (np.diff(bright[:, 1]) >= 0).all()


@pytest.mark.parametrize("space", ["ProPhoto", None])
def test_16_bits_are_converted_before_they_are_cut_to_8(tmp_path, space):
    levels = np.random.default_rng(1).integers(0, 3000, (30, 40, 3 if space else 1))
    body = b"linear\0\0" + zlib.compress(profile(space, gamma=1))
    write_deep_png(path := tmp_path / "a", levels, b"iCCP", body)
    expected = in_srgb(levels / 65535, space, 1) if space else encoded(levels / 65535)
    errors = np.abs(decode_photo(path) - expected)
    assert errors.mean() < 0.6 and np.quantile(errors, 0.95) < 2  # 8 bits give 3 and 12


@pytest.mark.parametrize("order", ["<", ">"])
@pytest.mark.parametrize("deflated", [False, True])
def test_a_16_bit_tiff_is_converted_from_all_its_bits(tmp_path, order, deflated):
    levels = np.random.default_rng(1).integers(0, 3000, (30, 40, 1)).repeat(3, axis=2)
    strip, icc = levels.astype(f"{order}u2").tobytes(), profile("ProPhoto", gamma=1)
    strip = zlib.compress(strip) if deflated else strip
    start = 8 + len(icc)
    longs = {256: 40, 257: 30, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: start, 277: 3}
    longs |= {278: 30, 279: len(strip)}
    tags = [(tag, 4, 1, value) for tag, value in longs.items()] + [(34675, 7, len(icc), 8)]
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, start + len(strip))
    table = b"".join(struct.pack(f"{order}HHII", *tag) for tag in tags)
    directory = struct.pack(f"{order}H", len(tags)) + table + bytes(4)
    (tmp_path / "a").write_bytes(head + icc + strip + directory)
    assert np.abs(decode_photo(tmp_path / "a") - encoded(levels / 65535)).mean() < 0.6


def test_grey_palette_and_transparent_photos_are_converted(tmp_path):
    grey, path = COLORS[..., 0], tmp_path / "a"
    save_image(path, grey, icc_profile=profile(None, gamma=1.8))
    assert_close(decode_photo(path), encoded((grey[..., None] / 255) ** 1.8))
    (indexed := Image.fromarray(COLORS).quantize(64)).save(path, "PNG", icc_profile=profile("P3"))
    assert_close(decode_photo(path), in_srgb(np.array(indexed.convert("RGB")) / 255, "P3"))
    alpha = grey[::-1, :, None]
    save_image(path, np.dstack([COLORS, alpha]), icc_profile=profile("P3"))
    assert_close(decode_photo(path), np.dstack([in_srgb(COLORS / 255, "P3") * alpha / 255, alpha]))


@pytest.mark.parametrize(("index", "space"), [("R03", "Adobe"), ("R98", "sRGB"), (None, "sRGB")])
def test_exif_states_adobe_rgb(tmp_path, index, space):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {0xA001: 0xFFFF} | ({0xA005: {1: index}} if index else {})
    save_image(path := tmp_path / "a", COLORS, format="JPEG", exif=exif)
    with Image.open(path) as image:
        assert_close(decode_photo(path), in_srgb(np.array(image) / 255, space))


@pytest.mark.parametrize(("gamma", "expected"), [(45455, COLORS), (100000, encoded(COLORS / 255))])
def test_a_pngs_gamma_counts_unless_it_is_the_usual_one(tmp_path, gamma, expected):
    (chunks := PngImagePlugin.PngInfo()).add(b"gAMA", gamma.to_bytes(4))
    save_image(tmp_path / "a", COLORS, pnginfo=chunks)
    assert_close(decode_photo(tmp_path / "a").astype(int), expected)


def test_srgb_profiles_leave_every_bit_and_masks_are_never_converted(tmp_path):
    built_in = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for content in built_in, profile("sRGB"):
        save_image(tmp_path / "a", COLORS, icc_profile=content)
        np.testing.assert_array_equal(decode_photo(tmp_path / "a"), COLORS)
    save_image(tmp_path / "a", COLORS, icc_profile=profile("P3", gamma=1))
    np.testing.assert_array_equal(decode_mask(tmp_path / "a") > 0, COLORS.max(axis=2) > 127)


def test_a_capture_says_what_was_converted_and_names_damaged_profiles(tmp_path):
    write_colmap(tmp_path, make_model())
    contents = profile("P3"), profile("P3")[:200], b"junk", profile(None, 1.8)
    for index, content in enumerate(contents):
        save_image(tmp_path / f"images/00{index}.png", COLORS, icc_profile=content)
    capture = load_capture(tmp_path)
    assert_close(capture.views[0].pixels, in_srgb(COLORS / 255, "P3"))
    np.testing.assert_array_equal([view.pixels for view in capture.views[1:]], [COLORS] * 3)
    assert capture.notes[0] == "1 of 4 photos are converted to sRGB, from P3."
    assert capture.notes[1].endswith("taken as sRGB: 001.png, 002.png, 003.png.")


@pytest.mark.parametrize("turn", [None, *Image.Transpose])
def test_a_photo_of_several_bands_is_turned_whole(tmp_path, turn):
    pixels = np.random.default_rng(2).integers(0, 256, (700, 900, 3), np.uint8)
    save_image(tmp_path / "a", pixels, format="BMP")
    expected = pixels if turn is None else Image.fromarray(pixels).transpose(turn)
    assert np.array_equal(decode_photo(tmp_path / "a", turn), expected)

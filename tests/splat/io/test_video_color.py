"""Videos whose planes are computed here, by the standards' formulas, and stored as they are."""

import numpy as np
import pytest

from tilesplat.splat.io.video_file import open_video

from support.footage import ffmpeg

COLORS = np.array([[200, 60, 50], [60, 170, 80], [50, 80, 200], [220, 200, 60], [24, 24, 24]])
LUMA = {"bt709": (0.2126, 0.0722), "smpte170m": (0.299, 0.114), "bt2020nc": (0.2627, 0.0593)}
PRIMARIES = {
    "bt709": [(0.64, 0.33), (0.3, 0.6), (0.15, 0.06)],
    "smpte432": [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)],
    "bt2020": [(0.708, 0.292), (0.17, 0.797), (0.131, 0.046)],
}


def to_xyz(primaries):
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in PRIMARIES[primaries]]).T
    return columns * np.linalg.solve(columns, [0.3127 / 0.329, 1, 0.3583 / 0.329])


def signal(colors, primaries, transfer):
    linear = ((colors / 255 + 0.055) / 1.055) ** 2.4
    linear = linear @ np.linalg.solve(to_xyz(primaries), to_xyz("bt709")).T
    if transfer == "smpte2084":
        power = (linear * 203 / 10000) ** 0.1593018
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    return 1.055 * linear ** (1 / 2.4) - 0.055


def found_colors(path, rgb, matrix, full, tags, *flags, size=(80, 16)):
    red, blue = LUMA[matrix]
    luma = rgb @ [red, 1 - red - blue, blue]
    cb, cr = (rgb[:, 2] - luma) / (2 - 2 * blue), (rgb[:, 0] - luma) / (2 - 2 * red)
    black, white, chroma = (0, 255, 255) if full else (16, 219, 224)
    planes = np.rint([black + white * luma, 128 + chroma * cb, 128 + chroma * cr]).astype("u1")
    data = planes[:, None].repeat(size[1], 1).repeat(size[0] // 5, 2).tobytes()
    source = f"-f rawvideo -pix_fmt yuv444p -s {size[0]}x{size[1]} -i - -c:v libx264 -qp 0"
    ffmpeg(*source.split(), "-vf", f"setparams={tags}", *flags, path, data=data)
    (frame,) = open_video(path).frames([0])
    return np.asarray(frame)[8, size[0] // 10 :: size[0] // 5]


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("matrix", "primaries", "transfer"),
    [
        ("bt709", "bt709", "bt709"),
        ("smpte170m", "bt709", "iec61966-2-1"),
        ("bt709", "smpte432", "iec61966-2-1"),
        ("smpte170m", "smpte432", "bt709"),
        ("bt2020nc", "bt2020", "bt2020-10"),
        ("bt709", "smpte432", "smpte2084"),
    ],
)
def test_frames_are_srgb_whatever_the_tags(tmp_path, matrix, primaries, transfer, full):
    colors = COLORS * (0.8 if transfer == "smpte2084" else 1)  # below where highlights roll off
    tags = f"colorspace={matrix}:color_primaries={primaries}:color_trc={transfer}"
    tags += f":range={'pc' if full else 'tv'}"
    rgb = signal(colors, primaries, transfer)
    found = found_colors(tmp_path / "a.mp4", rgb, matrix, full, tags)
    np.testing.assert_allclose(found, colors, atol=4)


@pytest.mark.parametrize(
    ("size", "by_ffmpeg", "matrix"),
    [
        ((1280, 720), False, "bt709"),
        ((640, 480), False, "smpte170m"),
        ((1280, 720), True, "smpte170m"),
    ],
)
def test_without_tags_the_matrix_is_the_one_that_its_writer_would_use(
    tmp_path, size, by_ffmpeg, matrix
):
    flags = [] if by_ffmpeg else ["-fflags", "+bitexact", "-metadata:s:v", "encoder=camera"]
    path = tmp_path / "a.mp4"
    found = found_colors(path, COLORS / 255, matrix, False, "range=tv", *flags, size=size)
    np.testing.assert_allclose(found, COLORS, atol=2)

"""Photos and videos of a room's corner, from known poses, with texture enough to solve them."""

import subprocess
from functools import cache

import imageio_ffmpeg
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

from tilesplat.splat import Camera
from tilesplat.splat.rendering.framing import look_at

FOCAL = 170.0


def blotches(seed, shape):
    """[*shape] from 0 to 1, with detail at several sizes."""
    noise = np.random.default_rng(seed).normal(size=shape)
    return (0.5 + sum(0.45 * s * gaussian_filter(noise, s) for s in (1.6, 4))).clip(0, 1)


@cache
def _walls():
    return [blotches(axis, (256, 256)) for axis in range(3)]


def corner_camera(share, width=160, height=120):
    """`share` is from 0 to 1 along an arc. Up is +z."""
    angle = np.radians(22 + 46 * share)
    eye = np.array([3 * np.cos(angle), 3 * np.sin(angle), 1.7 + 0.3 * np.sin(5 * share)])
    pose = look_at(eye, np.array([0.2, 0.2, 0.4]), np.array([0.0, 0, 1])).world_to_camera
    return Camera(pose, FOCAL, FOCAL, width / 2, height / 2, width, height)


def corner_photo(camera):
    pixels = np.stack(np.indices((camera.height, camera.width))[::-1], -1) + 0.5
    rays, eye = camera.rays(pixels), camera.position
    distances = np.where(rays < 0, -eye / np.minimum(rays, -1e-9), np.inf)
    wall, points = distances.argmin(-1), eye + rays * distances.min(-1, keepdims=True)
    photo = np.zeros(rays.shape)
    for axis, texture in enumerate(_walls()):
        across = 60 * np.delete(points[wall == axis], axis, 1).T
        grey = map_coordinates(texture, across, order=1, mode="grid-wrap")
        photo[wall == axis] = grey[:, None] * np.roll([255, 225, 200], axis)
    return Image.fromarray(photo.round().astype(np.uint8))


def position_error(solved, true):
    """The worst, over the true cameras' spread, once scale, turn and shift are taken out."""
    a, b = (np.array([camera.position for camera in cameras]) for cameras in (solved, true))
    a, b = ((p - p.mean(0)) / np.linalg.norm(p - p.mean(0)) for p in (a, b))
    left, _, right = np.linalg.svd(a.T @ b)
    left[:, -1] *= np.linalg.det(left @ right)
    return np.linalg.norm(a @ left @ right - b, axis=1).max() / np.ptp(b, axis=0).max()


def ffmpeg(*arguments, data=None):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-v", "error", *map(str, arguments)]
    subprocess.run(command, input=data, check=True)


def write_video(path, frames, *flags):
    """`frames` is [N, H, W, 3], of 8 or 16 bits."""
    layout = "rgb24" if frames.dtype == np.uint8 else "rgb48le"
    source = f"-f rawvideo -pix_fmt {layout} -s {frames.shape[2]}x{frames.shape[1]} -r 10 -i -"
    encoding = "-c:v", "libx264", "-preset", "ultrafast", "-crf", 6
    ffmpeg(*source.split(), *encoding, *flags, path, data=frames.tobytes())
    return path


def write_phone_video(path, frames, transfer="arib-std-b67"):
    """As a phone held upright does: stored sideways with a tag, in 10-bit HDR (ITU-R BT.2100)."""
    srgb = np.rot90(np.array(frames), axes=(1, 2)) / 255
    linear = np.where(srgb < 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * linear @ np.transpose(to_2020)
    if transfer == "smpte2084":
        power = (nits / 10000) ** 0.1593018
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        luminance = np.maximum(nits @ [0.2627, 0.6780, 0.0593] / 1000, 1e-9)[..., None]
        scene = nits / 1000 * luminance ** (-0.2 / 1.2)
        high = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)
    tags = f"setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc={transfer}"
    filters = f"scale=out_color_matrix=bt2020,format=yuv420p10le,{tags}"
    stored = write_video(
        path.with_suffix(".stored.mp4"), (signal * 65535).astype("<u2"), "-vf", filters
    )
    ffmpeg("-display_rotation", -90, "-i", stored, "-c", "copy", path)
    stored.unlink()
    return path

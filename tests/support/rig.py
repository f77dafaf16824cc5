"""Small footage for tests: ray-traced without splats, and written without the readers' help."""

import json
from functools import cache
from pathlib import Path

import imageio_ffmpeg
import numpy as np

from tilesplat.splat import Camera, View

from .captures import save_image

WIDTH, HEIGHT, FOCAL = 64, 48, 60.0
CAMERAS, HELD_OUT = 9, 4
BALL_RADIUS, LAMP_RADIUS, GUEST_RADIUS = 0.33, 0.3, 0.25
LAMP = np.array([0.3, -0.9, 1.0])  # still, and hides the ball from some cameras
GUEST, GUEST_ARRIVES = np.array([0.0, 0.9, 0.9]), 2  # appears from nowhere


def ball(frame):
    """It covers most of its own width in a frame."""
    return np.array([-0.8 + 0.45 * frame, 0.0, 0.6])


def camera(index, width=WIDTH, height=HEIGHT):
    """On a ring, looking down at the middle. Up is +z."""
    angle = 2 * np.pi * index / CAMERAS
    position = np.array([3 * np.cos(angle), 3 * np.sin(angle), 2.2 + 0.6 * (index % 2)])
    forward = np.array([0, 0, 0.3]) - position
    forward /= np.linalg.norm(forward)
    right = np.array([-np.sin(angle), np.cos(angle), 0])
    pose = np.eye(4)
    pose[:3, :3] = right, np.cross(forward, right), forward
    pose[:3, 3] = -pose[:3, :3] @ position
    focal = FOCAL * width / WIDTH
    return Camera(pose, focal, focal, width / 2, height / 2, width, height)


def trace(origin, rays, frame):
    """Where the rays [N, 3] end, and the colour there."""
    reach = -origin[2] / rays[:, 2]
    x, y, _ = (origin + rays * reach[:, None]).T
    colors = 0.5 + np.stack([np.sin(3 * x), np.sin(2 * x + 3 * y), np.cos(4 * y)], 1) * 0.12
    spheres = [(ball(frame), BALL_RADIUS, (0.8, 0.15, 0.1)), (LAMP, LAMP_RADIUS, (0.1, 0.2, 0.75))]
    spheres += [(GUEST, GUEST_RADIUS, (0.85, 0.85, 0.1))] * (frame >= GUEST_ARRIVES)
    for centre, radius, color in spheres:
        squares, along = (rays * rays).sum(1), rays @ (centre - origin)
        inside = along**2 - squares * (np.sum((centre - origin) ** 2) - radius**2)
        distance = (along - np.sqrt(inside.clip(0))) / squares
        hit = (inside > 0) & (distance < reach)
        reach[hit] = distance[hit]
        normals = (origin + rays[hit] * distance[hit, None] - centre) / radius
        colors[hit] = color + 0.1 * normals[:, 2:]
    return origin + rays * reach[:, None], colors


@cache
def photo(index, frame):
    """With a sensor's noise."""
    fine = camera(index, 2 * WIDTH, 2 * HEIGHT)
    pixels = np.stack(np.meshgrid(np.arange(fine.width), np.arange(fine.height)), -1) + 0.5
    colors = trace(fine.position, fine.rays(pixels).reshape(-1, 3), frame)[1]
    levels = 255 * colors.reshape(HEIGHT, 2, WIDTH, 2, 3).mean((1, 3))
    noise = np.random.default_rng([index, frame]).normal(0, 1.5, levels.shape)
    return np.rint(levels + noise).clip(0, 255).astype(np.uint8)


def view(index, frame):
    return View(str(index), Path(str(index)), camera(index), photo(index, frame))


def seeds(count=1080):
    """Points of the first frame, and their colours from 0 to 1."""
    pixels = np.random.default_rng(0).random((CAMERAS, count // CAMERAS, 2)) * (WIDTH, HEIGHT)
    found = [trace(camera(i).position, camera(i).rays(own), 0) for i, own in enumerate(pixels)]
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def write_panoptic(folder, frames):
    splits = {"train": [i for i in range(CAMERAS) if i != HELD_OUT], "test": [HELD_OUT]}
    for split, indices in splits.items():
        names = [[f"{i}/{frame:06}.png" for i in indices] for frame in range(frames)]
        for frame, row in enumerate(names):
            for index, name in zip(indices, row, strict=True):
                save_image(folder / "ims" / name, photo(index, frame), compress_level=0)
        meta = {
            "w": WIDTH,
            "h": HEIGHT,
            "fn": names,
            "cam_id": [indices] * frames,
            "k": [[camera(i).intrinsics.tolist() for i in indices]] * frames,
            "w2c": [[camera(i).world_to_camera.tolist() for i in indices]] * frames,
        }
        (folder / f"{split}_meta.json").write_text(json.dumps(meta))
    points, colors = seeds()
    np.savez(folder / "init_pt_cld.npz", data=np.c_[points, colors, np.zeros(len(points))])
    return folder


def write_video(path, index, frames, fps=25):
    """Lossless."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"codec": "libx264rgb", "pix_fmt_out": "rgb24", "quality": None}
    flags = ["-qp", "0", "-preset", "ultrafast", "-movflags", "+faststart"]
    writer = imageio_ffmpeg.write_frames(
        path, (WIDTH, HEIGHT), fps=fps, output_params=flags, **options
    )
    writer.send(None)
    for frame in frames:
        writer.send(photo(index, frame))
    writer.close()

""".tsplat: decoded, and drawn from its blocks. And its encoder, on hostile scenes."""

import json
import math
import zlib
from dataclasses import replace
from functools import cache

import numpy as np

from tilesplat.codec import read_scene, write_scene
from tilesplat.codec.formats import open_scene, read_in_pieces
from tilesplat.codec.tsplat.metadata import encode_metadata
from tilesplat.splat.rendering.framing import frame_scene

from ..case import Subject
from ..scenery import DETAILS, HOME, assert_finite, assert_sound, hostile_scene, show
from support.scene_files import cloud


@cache
def _notes(detailed):
    scene = replace(cloud(9, 0), **DETAILS) if detailed else cloud(9, 0)
    return json.loads(encode_metadata(scene, frame_scene(scene)))


def notes(m):
    return m.json(_notes(m.pick(True, True, False)))


def planes(array):
    return array.view(np.uint8).reshape(-1, array.itemsize).T.tobytes()


def chunk(m, count, degree):
    """Any bits are a block, so it is made up and not encoded. Returns its entry and its stream."""
    noise, groups, higher = m.noise(), math.ceil(count / 256), degree * (degree + 2)
    counts = m.array(np.full(groups, m.pick(0, 1, 2, 5, 5, 96) * (degree > 0), "u1"))
    total = int(counts.sum())
    formats = m.array(noise.integers(1, 3, total, "u1"))
    bc1, bc7 = (int((formats == kind).sum()) for kind in (1, 2))
    modes = m.array(noise.choice(np.array([0x40, 0x30, 0xB0], "u1"), 16 * bc7))
    sixth = int((modes == 0x40).sum())
    biases = np.array([0, 0, 0, -200, -200, -200, 70, 0, 0, 0], "<i2")
    parts = [
        planes(m.array(np.full(10, 0.01, "<f4"), 2)),
        planes(m.array(biases, 2)),
        m.array(noise.integers(2, size=10, dtype="u1"), 0.5),
        planes(m.array(np.full(groups, 0.01, "<f4"), 2)),
        *(planes(m.array(noise.integers(25, size=256 * groups, dtype="<u4"))) for _ in range(3)),
        *map(planes, m.array(noise.integers(9, size=(10, 256 * groups), dtype="<u2"), 2)),
        m.array(noise.integers(-127, 127, higher * higher, "i1"), 0.5),
        counts,
        m.array(noise.integers(max(higher, 1), size=total, dtype="u1")),
        formats,
        m.array(noise.integers(110, 130, total, "u1")),
        m.array(noise.integers(256, size=160 * bc1, dtype="u1"), 0.5),
        modes,
        m.array(noise.integers(256, size=20 * len(modes) - 3 * sixth, dtype="u1"), 0.5),
    ]
    plain = m.bytes(b"".join(parts))
    stream = m.bytes(zlib.compress(plain, m.pick(0, 1), -15), 0.5)
    entry = m.pack("6I", len(stream), zlib.crc32(stream), len(plain), count, bc1, bc7, weight=0.4)
    return entry + m.pack("6f", *[-1] * 3, *[1] * 3, weight=0.03), stream


def tsplat(m):
    degree, counts = m.random.randrange(5), m.pick([], [1], [17], [255], [256, 3], [300])
    text, chunks = notes(m), m.items([chunk(m, count, degree) for count in counts])
    checked = m.pack("3I", degree, len(chunks), len(text)) + text
    checked += b"".join(entry for entry, _ in chunks)
    head = b"TSPLAT\r\n" + m.pack("II", 1, zlib.crc32(checked), weight=0.2) + checked
    return {"scene.tsplat": m.bytes(head + b"".join(stream for _, stream in chunks), 0.5)}


def use_file(folder, random):
    path = folder / "scene.tsplat"
    packed = open_scene(path)
    assert_finite(show(packed).color)
    if random.random() < 0.5:
        assert_sound(read_scene(path))
        assert sum(map(len, read_in_pieces(path).pieces())) == len(packed)


def use_encoder(folder, random):
    scene = hostile_scene(random)
    options = random.choice([{"texture": "bc1"}, {"texture": "bc7"}, {}, {"bytes_per_splat": 30}])
    write_scene(folder / "scene.tsplat", scene, cameras=random.choice([None, [HOME]]), **options)
    try:
        use_file(folder, random)
    except ValueError as error:
        raise AssertionError("what was written cannot be read") from error


SUBJECTS = (
    Subject("tsplat", tsplat, use_file, quick=25),
    Subject("tsplat-encoder", None, use_encoder, quick=4),
)

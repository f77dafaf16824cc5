""".tsvideo: through the native decoder. And its encoder, on hostile frames."""

import struct
import zlib
from dataclasses import replace
from functools import cache
from itertools import islice
from random import Random

import numpy as np

from tilesplat.codec import VideoReader, VideoWriter
from tilesplat.codec.video.cpu import CpuVideo
from tilesplat.codec.video.encoder import Encoder
from tilesplat.codec.video.payload import head_of as payload_head
from tilesplat.codec.video.payload import parse

from ..case import RefusedError, Subject
from ..scenery import COUNTS, assert_sound, harmed, scene_arrays, scene_of, show
from .tsplat import notes

SEEDS = (1, 0), (2, 4), (40, 1), (40, 0), (40, 0), (17, 2), (9, 3), (0, 1), (1030, 0)


def frames(random, count, degree, hostile):
    """They drift, so that some are predicted."""
    noise = np.random.default_rng(random.getrandbits(32))
    arrays, speeds = (scene_arrays(noise, count, degree) for _ in range(2))
    arrays = harmed(arrays, random) if hostile else arrays
    for number in range(4):
        with np.errstate(all="ignore"):
            moved = [a + 0.003 * number * speed for a, speed in zip(arrays, speeds, strict=True)]
        yield scene_of(harmed(moved, random) if hostile and random.random() < 0.3 else moved)


@cache
def sequences():
    """Of each frame's count and payload."""
    found = []
    for index, (count, degree) in enumerate(SEEDS):
        encoder, steps, own = Encoder(CpuVideo(), 30 + 8 * index, 30), None, []
        for frame in frames(Random(index), count, degree, hostile=index == 4):
            coded = encoder.encode(frame)
            own.append((count, parse(coded.data, count, None if coded.key else steps)))
            steps = own[-1][1].steps or steps
        found.append(own)
    return found


def frame_bytes(m, payload):
    """A block decodes in any channel's place, so moving blocks gives wild frames that pass."""
    flat = payload.blocks.ravel()
    blocks = list(zip(flat, np.split(payload.words, (flat >> 1).cumsum()[:-1]), strict=False))
    moved = (m.items(blocks[1:], 2) + blocks)[: max(len(flat) - 1, 0)]
    blocks = blocks[:1] + moved
    entries = np.array([entry for entry, _ in blocks], np.int32).reshape(payload.blocks.shape)
    entries ^= m.array(np.zeros(entries.shape, np.int32), 0.5) & 1  # velocities
    words = np.concatenate([np.empty(0, "<u2"), *(own for _, own in blocks)])
    if steps := payload.steps:
        degree, knee = struct.unpack("<HH", m.pack("HH", steps.degree, steps.knee))
        steps = replace(steps, degree=degree, knee=knee, floats=m.array(steps.floats, 5))
    weights = m.array(payload.weights, 0.5)
    changed = type(payload)(steps, weights, m.array(entries, 0.3), m.array(words))
    head = payload_head(changed.steps, changed.weights, changed.blocks)
    return m.bytes(head + changed.words.tobytes(), 0.7)


def record(m, kind, number, count, payload):
    fields = kind, number, count, len(payload), zlib.crc32(payload)
    head = b"TSV" + m.pack("1s4I", *fields, weight=0.15)
    return m.bytes(head + struct.pack("<I", zlib.crc32(head)) + payload, 0.2)


def tsvideo(m):
    chosen = m.pick(*sequences()) + m.pick([], [], m.pick(*sequences())[:2])
    coded = [(payload.steps, count, frame_bytes(m, payload)) for count, payload in chosen]
    coded, text = m.items(coded, 4), notes(m)
    offset, body, index = 12 + 24 + 16 + len(text), b"", []
    for number, (key, count, data) in enumerate(coded):
        if key:
            index.append(m.pack("IQ", number, offset + len(body), weight=0.3))
        body += record(m, b"K" if key else b"P", number, count, data)
    described = m.pack("dQ", 30, offset + len(body)) + text
    parts = [
        b"\x89TSVIDEO" + m.pack("I", 1, weight=0.2),
        record(m, b"D", len(coded), 0, described),
        body,
        record(m, b"I", len(coded), 0, b"".join(m.items(index, 0.5))),
        record(m, b"D", len(coded), 0, described),
    ]
    return {"video.tsvideo": m.bytes(b"".join(m.items(parts, 2)), 2)}


def use_file(folder, random):
    with VideoReader(folder / "video.tsvideo") as reader:
        found = dict(reader.numbered(lost=(lost := [])))
        assert len(found) + sum(map(len, lost)) == len(reader)
        for frame in found.values():
            assert_sound(frame)
        if found:
            number = random.choice(list(found))
            assert reader[number].means.equal(found[number].means)
            show(found[number])
        if lost:
            raise RefusedError("some frames are lost")


def use_encoder(folder, random):
    count, degree = random.choice([*COUNTS, 1023, 1025]), random.randrange(5)
    given = list(islice(frames(random, count, degree, hostile=True), random.randint(1, 4)))
    given += islice(frames(random, random.choice(COUNTS), degree, True), random.randrange(2))
    quality, interval = random.choice([0, 50, 50, 100]), random.choice([1, 2, 30])
    with VideoWriter(folder / "video.tsvideo", 30, quality, key_interval=interval) as writer:
        for frame in given:
            writer.write(frame)
    with VideoReader(folder / "video.tsvideo") as reader:
        found = list(reader)
    assert [len(frame) for frame in found] == [len(frame) for frame in given]
    for frame in found:
        assert_sound(frame)


SUBJECTS = (
    Subject("tsvideo", tsvideo, use_file, share=2, quick=20),
    Subject("tsvideo-encoder", None, use_encoder, quick=6),
)

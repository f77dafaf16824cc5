"""The page's video decoder gives VideoReader's very bits, and loses the frames that it loses."""

import hashlib
import io
import random
from dataclasses import replace

import pytest
import torch

from tilesplat.codec import VideoReader
from tilesplat.codec.video import records
from tilesplat.codec.video.reader import LostFrameError

from support.playback import damaged, frame_records, write_video
from support.player import hosting, message, shiny_scene, tab

# Lays each frame's patches over the last, as the GPU does. Null for a lost frame.
DECODE = """async ([numbers, parts]) => {
  const { Frames, positionsOf, runsOf } = await import("./player/video/frames.js");
  const url = new URL("file.tsvideo", location).href, found = [];
  const frames = await Frames.open({ url, mode: "same-origin" }, parts);
  const digest = async (floats) => [...new Uint8Array(await crypto.subtle.digest("SHA-1", floats))];
  let planes;
  for (const number of numbers) {
    let lost;
    while (frames.held !== number && !lost) ({ lost } = await frames.step(number));
    if (lost) {
      found.push(lost.first <= number && number < lost.end ? null : "a wrong range");
      continue;
    }
    const frame = await frames.take(false), { count, degree } = frame;
    if (frame.whole) planes = new Float32Array(4 * count * (3 + (degree + 1) ** 2));
    for (const run of runsOf(frame)) planes.set(run.floats, 4 * (run.plane * count + run.first));
    found.push([await digest(planes), await digest(positionsOf(frame))]);
  }
  frames.close();
  return found;
}"""
# Reads a file from end to end and then its start again. Each byte is its place, mod 251.
SWEEP = """async (size) => {
  const { Download } = await import("./player/video/file/download.js");
  const file = new Download({ url: "file.tsvideo", mode: "same-origin" }), piece = 1_000_003;
  let read = 0;
  for (const at of [...Array(Math.ceil(size / piece)).keys(), 0].map((i) => i * piece)) {
    const bytes = await file.read(at, piece, Infinity);
    for (let i = 0; i < bytes.length; i += 997) if (bytes[i] !== (at + i) % 251) return -1;
    read += bytes.length;
  }
  return read - piece;
}"""


@pytest.fixture(scope="module")
def opened(browser):
    with hosting() as host, tab(browser) as page:
        page.goto(host.url)
        message(page)
        yield host, page


@pytest.fixture
def agree(opened):
    """Checks those frames of a file, in that order. Returns the numbers of the lost ones."""
    host, page = opened

    def check(path, numbers, parts=1, manner="ranges"):
        host.files["file.tsvideo"], host.manner = path.read_bytes(), manner
        with VideoReader(path) as reader:
            wanted = [digests(reader, number) for number in numbers]
        assert page.evaluate(DECODE, [list(numbers), parts]) == wanted
        return [number for number, found in zip(numbers, wanted, strict=True) if not found]

    return check


def digests(reader, number):
    try:
        frame = reader[number]
    except LostFrameError:
        return None
    assert (frame.quats[:, 0] == 1).all()
    triples = [frame.means, frame.quats[:, 1:], frame.log_scales, *frame.sh.unbind(1)]
    planes = torch.nn.functional.pad(torch.stack(triples), (0, 1))
    planes[2, :, 3] = frame.logit_opacities
    return [list(hashlib.sha1(part.numpy().tobytes()).digest()) for part in (planes, frame.means)]


def kinds(path):
    return b"".join(record.kind for record in frame_records(path.read_bytes())).decode()


def gliding(scene, frames):
    """Half of it moves, turns, swells and fades at a steady rate, which calls for velocities."""
    moving = (scene.means[:, :1] > 0).float()
    generator = torch.Generator().manual_seed(1)
    speed = 0.004 * moving * torch.randn(len(scene), 11, generator=generator)
    for frame in range(frames):
        means, quats, scales, logits = (frame * speed).split([3, 4, 3, 1], 1)
        yield replace(
            scene,
            means=scene.means + means,
            quats=scene.quats + 9 * quats,
            log_scales=scene.log_scales + 9 * scales,
            logit_opacities=scene.logit_opacities + 50 * logits[:, 0],
        )


def test_key_and_predicted_frames_are_exact_in_any_order_over_several_workers(agree, tmp_path):
    scene = shiny_scene(9500, 0)  # three stripes of chunks, a far sky, and an outlier
    scene.means[20:1300] = scene.means[20]  # one voxel, across a chunk's end
    scene.means[1300:1400] = scene.means[1400:1500]
    path = write_video(tmp_path / "a.tsvideo", gliding(scene, 9), key_interval=6)
    assert kinds(path) == "KPPPPPKPP"
    sizes = [record.size for record in frame_records(path.read_bytes())]
    assert sizes[3] < 0.8 * sizes[1]  # the same motion again: blocks keep their velocity
    assert not agree(path, [*range(9), 4, 2, 5, 8, 0], parts=2)


@pytest.mark.parametrize("quality", [0, 100])
def test_every_degree_an_empty_frame_and_a_changing_count_are_exact(agree, tmp_path, quality):
    frames = [f for degree in range(5) for f in gliding(shiny_scene(1100 - 38 * degree, degree), 3)]
    last = frames[-1]
    few = [last.select(torch.arange(count)) for count in (0, 0, 1, 1, 2)]
    wild = replace(last, means=last.means * 1e20, sh=last.sh * 1e9, log_scales=last.log_scales * 50)
    path = write_video(tmp_path / "a.tsvideo", [*frames, *few, wild, last], quality=quality)
    assert kinds(path).count("P") >= 5
    assert not agree(path, range(len(frames) + 7))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a.tsvideo"
    write_video(path, gliding(shiny_scene(300, 0), 12), key_interval=4)
    assert kinds(path) == "KPPP" * 3
    return path.read_bytes()


def without(content, start, stop):
    return content[:start] + content[stop:]


@pytest.mark.parametrize(
    ("harm", "manner", "lost"),
    [
        (lambda file, at: damaged(file, 2, 4), "ranges", [2, 3, 4, 5, 6, 7]),
        (lambda file, at: file[: at[10] + 40], "ranges", [10, 11]),
        (lambda file, at: without(file, at[5] + 30, at[5] + 41), "ranges", [5, 6, 7]),
        (lambda file, at: without(file, at[4], at[5]), "gzip", [4, 5, 6, 7]),
        (lambda file, at: bytes(60) + file[60:], "no length", []),
    ],
)
def test_damage_costs_the_same_frames(agree, whole, tmp_path, harm, manner, lost):
    offsets = [record.offset for record in frame_records(whole)]
    (path := tmp_path / "a.tsvideo").write_bytes(harm(whole, offsets))
    assert agree(path, [9, *range(12)], manner=manner) == lost


def test_payloads_changed_under_a_good_checksum_are_refused_or_read_alike(agree, whole, tmp_path):
    chance, key, predicted = random.Random(0), *frame_records(whole)[:2]
    file, count = io.BytesIO(), 160
    file.write(whole[: records.START.size])
    described = whole[records.START.size + records.HEAD_BYTES : key.offset]
    records.write_record(file, records.DESCRIPTION, count, 0, described)
    for number in range(count):
        record = (key, predicted)[number % 2]
        payload = bytearray(record.payload(io.BytesIO(whole), len(whole)))
        if number % 4 in (0, 3):
            place = chance.randrange(chance.choice([36, 100, len(payload)]))
            payload[place] ^= 1 << chance.randrange(8)
        records.write_record(file, record.kind, number, record.count, bytes(payload))
    (path := tmp_path / "a.tsvideo").write_bytes(file.getvalue())
    assert 30 < len(agree(path, range(count))) < 120


def test_a_long_download_is_not_all_kept_where_the_host_serves_ranges(opened):
    host, page = opened
    content = bytes(range(251)) * 180_000
    host.files["file.tsvideo"], host.manner, host.spans = content, "ranges", []
    assert page.evaluate(SWEEP, len(content)) == len(content)
    assert [span.start for span in host.spans].count(0) == 2
    assert max(map(len, host.spans)) < len(content) / 8


# A machine on which a frame takes `cost` milliseconds of a made-up clock. Key frames come every 10.
PLAY = """async ([cost, script]) => {
  const { Playback } = await import("./player/video/playback.js");
  let now = 0;
  performance.now = () => now;
  const frames = {
    header: { frames: 40, fps: 100 },
    async step(goal) {
      const key = goal - (goal % 10);
      this.held = this.held >= key && this.held < goal ? this.held + 1 : key;
      for (const until = now + cost; now < until; ) await new Promise((go) => waiting.push(go));
      return {};
    },
    async take() { return { number: this.held, whole: true, patches: [] }; },
  };
  const playback = new Playback(frames), waiting = [], found = [];
  playback.seek(0);
  for (const [command, argument, milliseconds, refresh] of script) {
    playback[command](argument);
    found.push([]);
    for (const until = now + milliseconds; now < until; now++) {
      for (const go of waiting.splice(0)) go();
      for (let turn = 0; turn < 20; turn++) await null;
      if (now % refresh === 0) found.at(-1).push(...playback.take().slice(-1).map((f) => f.number));
    }
  }
  delete performance.now;
  return found;
}"""


def test_playback_shows_every_frame_if_it_can_and_else_keeps_time(opened):
    _, page = opened
    [quick] = page.evaluate(PLAY, [2, [["play", None, 500, 1]]])
    assert quick == [*range(40), *range(10)]
    [slow] = page.evaluate(PLAY, [25, [["play", None, 450, 1]]])
    assert slow == sorted(set(slow))
    assert slow[-1] > 450 / 25 + 5  # further than it could have come frame by frame

    # A slow GPU leaves the decoders far ahead, and a pause must not lose the frames between.
    script = [["play", None, 900, 300], ["pause", None, 50, 1], ["loop", False, 50, 1]]
    before, *_, after = page.evaluate(PLAY, [2, [*script, ["play", None, 900, 1]]])
    assert after == list(range(before[-1] + 1, 40))

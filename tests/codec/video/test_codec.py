import math
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from tilesplat.codec import SceneWarning, VideoReader, read_scene
from tilesplat.codec.video import cpu as cpu_video
from tilesplat.codec.video import devices
from tilesplat.codec.video.cpu import CpuVideo
from tilesplat.codec.video.cuda import CudaVideo
from tilesplat.codec.video.decoder import Decoder
from tilesplat.codec.video.encoder import Encoder
from tilesplat.codec.video.payload import BadFrameError
from tilesplat.raster.cpu.machine import instruction_sets, make_machine
from tilesplat.scripts.bench.generated_scene import swayed
from tilesplat.splat import Gaussians
from tilesplat.splat.transform import transformed

from support.scene_files import assert_alike, cloud, decibels, landscape
from support.videos import bits, drifting, frame_records, kinds, read_video, shuffled, write_video


@pytest.fixture
def path(tmp_path):
    return tmp_path / "video.tsvideo"


@pytest.mark.parametrize(("count", "degree"), [(1, 0), (2, 1), (1024, 2), (1025, 3), (2500, 4)])
def test_the_top_quality_is_nearly_lossless(path, count, degree):
    frames = [drifting(cloud(count, degree), number) for number in range(4)]
    for found, frame in zip(
        read_video(write_video(path, frames, quality=100)), frames, strict=True
    ):
        assert_alike(found, frame, 0.008)
    assert kinds(path) == "KPPP" or count < 3


def test_quality_buys_decibels_with_bytes(path):
    scene, sizes, errors = landscape(2000, 1), [], []
    for quality in 0, 50, 100:
        errors.append(decibels(read_video(write_video(path, [scene], quality=quality))[0], scene))
        sizes.append(path.stat().st_size)
    assert sizes[0] < 0.7 * sizes[1] < 0.5 * sizes[2]
    assert errors[0] + 10 < errors[1] < errors[2] - 5
    assert errors[1] > 45


def test_gaussians_that_share_a_voxel_all_survive(path):
    scene = cloud(3000, 0)
    scene.means[:1500] = scene.means[0].clone()  # more than a chunk of them
    scene.means[1500:1600] = scene.means[1600:1700]
    (found,) = read_video(write_video(path, [scene], quality=100))
    both = [torch.cat([s.means, s.sh[:, 0], s.opacities[:, None]], 1) for s in (found, scene)]
    distances, nearest = KDTree(both[0]).query(both[1])
    assert distances.max() < 0.01
    assert len(set(nearest)) == len(found) == 3000


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_far_background_survives_and_takes_no_precision_from_the_rest(path, unit):
    scene = cloud(2000, 0)
    scene.means[:200] *= torch.logspace(0, 8, 200)[:, None]
    scene = replace(scene, means=scene.means * unit, log_scales=scene.log_scales + math.log(unit))
    (found,) = read_video(write_video(path, [scene]))
    errors = KDTree(found.means).query(scene.means)[0]
    assert (errors < 3e-4 * scene.means.double().norm(dim=1).clamp_min(unit).numpy()).all()


def test_a_second_subject_far_from_the_first_keeps_its_detail(path):
    scene = cloud(2000, 0)
    scene.means[:300] += 200
    (found,) = read_video(write_video(path, [scene]))
    assert KDTree(found.means).query(scene.means[:300])[0].max() < 0.004


def test_a_scene_that_shrinks_gets_a_finer_grid(path):
    scene = cloud(500, 0)
    write_video(path, (transformed(scene, np.eye(3) * 0.85**number) for number in range(10)))
    assert kinds(path).startswith("KPP")
    assert kinds(path).count("K") > 1


def test_frames_are_predicted_only_while_gaussians_keep_their_identity(path):
    scene = cloud(2100, 1)
    other = shuffled(scene, 0)
    fewer = other.select(torch.arange(2000))
    plainer = replace(fewer, sh=fewer.sh[:, :1])
    bases = scene, scene, other, other, fewer, fewer, plainer, plainer, plainer, plainer
    frames = [drifting(base, 0.1 * number) for number, base in enumerate(bases)]
    found = read_video(write_video(path, frames, quality=100, key_interval=3))
    assert kinds(path) == "KPKPKPKPPK"
    for decoded, frame in zip(found, frames, strict=True):
        assert_alike(decoded, frame, 0.008)


def test_a_leap_too_long_to_predict_starts_a_key_frame(path):
    scene = cloud(1500, 0)
    leapt = replace(scene, means=scene.means.index_fill(0, torch.tensor(7), 1e6))
    found = read_video(write_video(path, [scene, leapt], quality=100))
    assert kinds(path) == "KK"
    assert found[1].means.max() == pytest.approx(1e6, rel=1e-3)


def test_what_stands_still_costs_nothing_and_does_not_flicker(path):
    scene = cloud(4096, 2)
    first, *later = read_video(write_video(path, [scene] * 4))
    assert all(bits(frame) == bits(first) for frame in later)
    assert all(record.size < 100 for record in frame_records(path)[1:])


def test_the_300th_predicted_frame_is_as_good_as_the_first(path):
    scene = cloud(400, 0)

    def frame(number):  # the ellipsoids tumble through whole turns
        turned = torch.tensor([math.cos(0.04 * number), math.sin(0.04 * number)]).repeat_interleave(
            2
        )
        quats = scene.quats * turned + scene.quats.roll(1, 1) * turned.flip(0)
        return replace(swayed(scene, number), quats=quats)

    write_video(path, map(frame, range(301)), key_interval=1000)
    assert kinds(path) == "K" + 300 * "P"
    with VideoReader(path) as reader:
        first, last = (decibels(reader[number], frame(number)) for number in (1, 300))
    assert last > first - 1 > 38


@pytest.mark.parametrize(("given", "whole"), [(4.0, 4), (float("inf"), 1000)])
def test_a_key_interval_may_be_a_float_that_is_whole(path, given, whole):
    frames = [drifting(cloud(100, 1), number) for number in range(6)]
    expected = write_video(path.with_stem("whole"), frames, key_interval=whole).read_bytes()
    assert write_video(path, frames, key_interval=given).read_bytes() == expected


def test_a_seek_gives_the_bits_of_playing_through(path):
    frames = [drifting(cloud(1100, 1), number) for number in range(11)]
    played = read_video(write_video(path, frames, key_interval=4))
    with VideoReader(path) as reader:
        for number in 7, 2, 3, 3, 10, 0, 6, -1, 5:
            assert bits(reader[number]) == bits(played[number])
        with pytest.raises(IndexError):
            reader[11]


def test_a_frames_memory_is_used_again_only_when_nothing_refers_to_it(path, monkeypatch):
    write_video(path, [drifting(cloud(200, 1), 9 * number) for number in range(8)])
    expected = read_video(path)
    monkeypatch.setattr(cpu_video, "HUGE_PAGES_FROM", 1)
    with VideoReader(path) as reader:
        kept = reader[0].sh[3:], reader[1].means.numpy()
        addresses = set()
        for number in range(2, 8):
            frame = reader[number]
            assert bits(frame) == bits(expected[number])
            addresses.add(frame.sh.data_ptr())
    assert kept[0].equal(expected[0].sh[3:])
    assert (kept[1] == expected[1].means.numpy()).all()
    assert len(addresses) <= 3


def test_values_that_are_not_finite_make_a_gaussian_invisible_and_nothing_else(path):
    scene = cloud(1200, 1)
    broken = drifting(scene, 0)
    broken.means[0, 0], broken.sh[1, 2, 0], broken.log_scales[2, 1] = math.nan, math.inf, math.nan
    broken.quats[3], broken.logit_opacities[4] = 0, math.nan
    broken.logit_opacities[5], broken.log_scales[6, 0] = math.inf, -math.inf  # opaque, and flat
    with pytest.warns(SceneWarning, match="in frame 0, 5 Gaussians"):
        found = read_video(write_video(path, [broken, broken, scene], quality=100))
    for frame in found[:2]:
        assert all(np.isfinite(np.frombuffer(bits(frame), np.float32)))
        visible = frame.select(frame.opacities > 1e-3)
        assert_alike(visible, broken.select(torch.arange(5, 1200)), 0.008)
    assert_alike(found[2], scene, 0.008)


def awkward_frames():
    """Shared voxels, a far sky, huge values, velocity, NaNs, and changes of count and degree."""
    scene = landscape(1300, 1)
    scene.means[-40:] = scene.means[-41].clone()
    scene.sh[700, 0] = 3000
    frames = [drifting(scene, number) for number in range(3)]
    frames[1].sh[5, 2, 1], frames[1].means[900, 0] = math.nan, math.inf
    twins = cloud(1024, 0)  # the deepest octree: each has one neighbour, a voxel or so away
    twins.means[1::2] = twins.means[::2] + 2e-6
    return [*frames, cloud(0, 0), cloud(70, 4), cloud(70, 4), twins, cloud(1, 2)]


def coded_by(stages, frames):
    encoder, decoder = Encoder(stages, 90, 30), Decoder(stages)
    coded = [encoder.encode(frame) for frame in frames]
    return coded, [bits(Gaussians(*decoder.decode(c.key, c.count, c.data))) for c in coded]


@pytest.mark.parametrize("simd", instruction_sets())
def test_no_instruction_set_or_thread_count_shows_in_the_bytes(simd):
    frames = [*awkward_frames(), cloud(40_000, 0)]  # enough for the sort to be shared out
    expected = coded_by(CpuVideo(make_machine("plain", 1)), frames)
    assert coded_by(CpuVideo(make_machine(simd, 3)), frames) == expected


def test_a_card_gives_the_bytes_of_the_cpu_and_decodes_to_its_bits(card):
    assert coded_by(CudaVideo(card), awkward_frames()) == coded_by(CpuVideo(), awkward_frames())


def test_a_card_seeks_and_refuses_damage_as_the_cpu_does(card):
    encoder, random = Encoder(CpuVideo(), 50, 30), np.random.default_rng(0)
    coded = [encoder.encode(drifting(cloud(150, 0), number)) for number in range(3)]

    def last_frame(stages, payloads, checked):
        decoder, tensors = Decoder(stages), []
        try:
            for frame, data in zip(coded, payloads, strict=True):
                checksum = frame.checksum if checked else None
                tensors = decoder.decode(frame.key, 150, data, frame is coded[-1], checksum)
        except BadFrameError:
            return None
        return bits(Gaussians(*tensors))

    whole = [frame.data for frame in coded]
    assert (expected := last_frame(CpuVideo(), whole, True))
    assert last_frame(CudaVideo(card), whole, True) == expected
    verdicts = set()
    for round_ in range(24):
        payloads = list(map(bytearray, whole))
        hurt = payloads[round_ % 3]
        hurt[random.integers(random.choice([40, len(hurt)]))] ^= 1 << random.integers(8)
        assert last_frame(CudaVideo(card), payloads, True) is None
        found = last_frame(CudaVideo(card), payloads, False)
        assert found == last_frame(CpuVideo(), payloads, False)
        verdicts.add(found is None)
    assert verdicts == {True, False}


@pytest.mark.parametrize("size", [0, 1, 255, 256, 259, 70_002])
def test_a_cards_checksum_is_zlibs(card, size):
    data = np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)
    for before in 0, 0xDEADBEEF:
        assert CudaVideo(card).checksum(card.upload(data), before)() == zlib.crc32(data, before)


def test_a_device_that_differs_from_the_cpu_fails_its_first_check():
    class OffByOne(CpuVideo):
        def read(self, job):
            super().read(job)
            job.gaussians[0].view(torch.int32)[-1] += 1

    devices.check_against_cpu(CpuVideo())
    with pytest.raises(RuntimeError, match="differs"):
        devices.check_against_cpu(OffByOne())


def test_a_swayed_real_scene_takes_few_bytes_and_draws_like_its_source(path, data):
    scene = read_scene(data / "scenes/playbot_small.ply")
    write_video(path, (swayed(scene, number) for number in range(10)))
    assert path.stat().st_size / (10 * len(scene)) < 6
    with VideoReader(path) as reader:
        assert decibels(reader[9], swayed(scene, 9)) > 49.65


def test_real_frames_that_were_each_reordered_are_coded_alone(path, data):
    frames = [read_scene(data / f"scenes/flipbook/monkey_{n:04d}.sog") for n in (24, 25)]
    found = read_video(write_video(path, frames))
    assert kinds(path) == "KK"
    assert decibels(found[1], frames[1]) > 61.35

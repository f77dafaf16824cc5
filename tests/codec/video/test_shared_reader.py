"""One VideoReader in several threads and processes, as a DataLoader puts it."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tilesplat.codec import VideoReader
from tilesplat.splat import InputError

from support.scene_files import cloud
from support.videos import bits, drifting, read_video, write_video

FRAMES = 12
NUMBERS = np.random.default_rng(0).integers(FRAMES, size=400).tolist()
# A process of its own, so that the kernels have threads to lose, and a hang can be ended.
LOADER = """
import os, sys, torch
from tilesplat.codec import VideoReader
reader = VideoReader(sys.argv[1])
expected = [frame.means for frame in reader]
os.unlink(sys.argv[1])
numbers = torch.randint(len(reader), (400,), generator=torch.manual_seed(0)).tolist()
loader = torch.utils.data.DataLoader(
    reader, None, sampler=numbers, num_workers=3, multiprocessing_context="fork", timeout=100,
    collate_fn=lambda frame: frame.means.numpy(),
)
same = [(found == expected[n].numpy()).all() for n, found in zip(numbers, loader)]
print(sum(same), reader[5].means.equal(expected[5]))
"""


@pytest.fixture
def video(tmp_path):
    frames = (drifting(cloud(2100, 0), number) for number in range(FRAMES))
    return write_video(tmp_path / "v.tsvideo", frames, key_interval=4)


@pytest.mark.skipif(sys.platform != "linux", reason="DataLoader forks only on Linux")
def test_forked_data_loader_workers_get_every_frame_whole(video):
    command, environment = [sys.executable, "-c", LOADER, video], {"TILESPLAT_THREADS": "2"}
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.stdout.split() == ["400", "True"], result.stderr


def test_threads_share_a_reader(video):
    expected = list(map(bits, read_video(video)))
    with VideoReader(video) as reader, ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda number: bits(reader[number]), NUMBERS))
    assert [expected.index(frame) for frame in found] == NUMBERS


def test_a_pickled_reader_opens_the_same_file_from_any_folder_or_says_that_it_changed(
    video, monkeypatch
):
    monkeypatch.chdir(video.parent)
    with VideoReader(video.name) as reader:
        expected, pickled = bits(reader[6]), pickle.dumps(reader)
    monkeypatch.chdir(video.parent.parent)
    with pickle.loads(pickled) as again:
        assert (len(again), bits(again[6])) == (FRAMES, expected)
    write_video(video, [cloud(5, 0)])
    with pytest.raises(InputError, match="has changed since it was opened"):
        pickle.loads(pickled)

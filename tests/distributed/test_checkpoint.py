"""Checkpoints and PLY files that all the ranks write and read at once."""

import errno
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from msgspec import structs
from safetensors.torch import load_file, save_file

from tilesplat.codec import SceneWarning, ply, read_scene
from tilesplat.distributed import Cluster, checkpoint, messages
from tilesplat.splat import InputError, Settings, Trainer
from tilesplat.splat.backends.parameters import Parameters
from tilesplat.splat.errors import WorkerError
from tilesplat.splat.io.run_file import open_tensors
from tilesplat.splat.scene import Pieces
from tilesplat.splat.train.checkpoint import read_checkpoint, write_checkpoint

from support.forking import Forked
from support.scene_files import cloud

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
COUNT = 6001
SETTINGS = Settings(steps=4, sh_degree=1)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """A small scene then has many blocks and rounds. Only rank 0 uses these."""
    monkeypatch.setattr(checkpoint, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(checkpoint, "ROUND", 700)


@pytest.fixture(scope="module")
def source(tiny, tmp_path_factory):
    """One device's checkpoint, in which no two numbers are alike."""
    rows = Parameters.of(cloud(COUNT, 1), 1).rows()
    rows[:, -32:] = torch.rand(COUNT, 32, generator=torch.Generator().manual_seed(0))
    saved = replace(Trainer(tiny, SETTINGS).checkpoint(), parameters=Parameters.from_rows(rows))
    write_checkpoint(path := tmp_path_factory.mktemp("source") / "c", saved)
    return path


def running(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("subprocess.Popen", Forked)
        return Cluster(*arguments, backend="cpu", **options).start()


def rows_of(path):
    """Reads the file with the safetensors library, and sorts its Gaussians."""
    with open_tensors(path, "pt") as file:
        return in_order(torch.cat([file.get_tensor("values"), file.get_tensor("state")], 1))


def in_order(rows):
    return rows[np.lexsort(rows.numpy().T)]


def held(trainer):
    return in_order(torch.cat([piece.rows() for piece in trainer.model.parameters().pieces()]))


def intercept(monkeypatch, cluster, kind, change=lambda message: None):
    """Returns a list that collects the messages of that kind. `change` sees each before it is sent,
    and may return another."""
    seen, usual = [], cluster._group.broadcast

    def broadcast(message, local=None):
        if isinstance(message, kind):
            seen.append(message)
            message = change(message) or message
        return usual(message, local)

    monkeypatch.setattr(cluster._group, "broadcast", broadcast)
    return seen


def fetched_from(fetches, rank):
    return sum(fetch.stop - fetch.start for fetch in fetches if fetch.rank == rank)


def worker(cluster, rank):
    return psutil.Process(cluster._group._processes._processes[rank - 1].pid)


@pytest.mark.parametrize(("workers", "max_resident"), [(1, 2000), (2, None), (3, 1000)])
def test_the_ranks_write_the_bytes_that_rank_0_would(
    workers, max_resident, tiny, source, tmp_path, monkeypatch
):
    (folder := tmp_path / os.fsdecode(b"not \xff Unicode")).mkdir()
    with running(workers, max_resident=max_resident) as cluster:
        received = intercept(monkeypatch, cluster, messages.Receive)
        trainer = Trainer(tiny, SETTINGS, shutil.copy(source, folder / "source"), backend=cluster)
        assert not received
        saved, scene = trainer.checkpoint(), trainer.scene_in_pieces()
        alone = Pieces(COUNT, saved.parameters.pieces)
        write_checkpoint(tmp_path / "alone", replace(saved, parameters=alone))
        ply.write_in_pieces(tmp_path / "alone.ply", Pieces(COUNT, scene.pieces))

        fetches = intercept(monkeypatch, cluster, messages.Fetch)
        write_checkpoint(folder / "together", saved)
        ply.write_in_pieces(folder / "together.ply", scene)
        assert all(fetched_from(fetches, rank) < 200 for rank in range(1, workers))
    for suffix in "", ".ply":
        together, alone = folder / f"together{suffix}", tmp_path / f"alone{suffix}"
        assert together.read_bytes() == alone.read_bytes()
    assert rows_of(folder / "together").equal(rows_of(source))
    assert read_scene(folder / "together").means.equal(read_scene(folder / "together.ply").means)
    assert held(Trainer(tiny, SETTINGS, folder / "together")).equal(rows_of(source))
    assert len(list(folder.iterdir())) == 3


class TestOnThreeRanks:
    @pytest.fixture(scope="class")
    @staticmethod
    def cluster():
        with running(3) as cluster:
            yield cluster

    @pytest.fixture
    def trainer(self, cluster, tiny, source):
        return Trainer(tiny, SETTINGS, source, backend=cluster)

    def test_a_rank_that_cannot_write_sends_its_rows(
        self, cluster, trainer, source, tmp_path, monkeypatch
    ):
        """Its limit on the size of files lets it write its values, but not its state."""
        process, fetches = worker(cluster, 2), intercept(monkeypatch, cluster, messages.Fetch)
        usual = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (source.stat().st_size // 2, usual[1]))
        try:
            trainer.save(tmp_path / "c")
        finally:
            process.rlimit(psutil.RLIMIT_FSIZE, usual)
        assert fetched_from(fetches, 1) < 200
        assert fetched_from(fetches, 2) == trainer.model.figures()["gaussians"][2]
        assert rows_of(tmp_path / "c").equal(rows_of(source))

    def test_a_disk_that_loses_a_rank_s_writes_is_found_out(
        self, cluster, trainer, source, tmp_path, monkeypatch
    ):
        """The ranks write to a copy of the file, as each would on a mounted object store."""
        (cache := tmp_path / "cache").mkdir()

        def to_a_copy(message):
            path = shutil.copy(os.fsdecode(message.path), cache)
            return structs.replace(message, path=os.fsencode(path))

        writes = intercept(monkeypatch, cluster, messages.WriteRows, to_a_copy)
        trainer.save(tmp_path / "c")
        assert len(writes[-1].spans) == 3
        assert rows_of(tmp_path / "c").equal(rows_of(source))
        assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "cache"]

    @pytest.mark.parametrize("decoy", ["another token", "another name", "a link"])
    def test_a_rank_writes_to_no_other_file(
        self, decoy, cluster, trainer, source, tmp_path, monkeypatch
    ):
        (elsewhere := tmp_path / "elsewhere").mkdir()
        before = {}

        def to_the_decoy(message):
            real = Path(os.fsdecode(message.path))
            path = elsewhere / ("notes" if decoy == "another name" else real.name)
            if not before:
                data = real.read_bytes().replace(message.token, bytes(16), decoy == "another token")
                file = elsewhere / "notes" if decoy == "a link" else path
                file.write_bytes(before.setdefault(file, data))
                if file != path:
                    path.symlink_to(file)
            return structs.replace(message, path=os.fsencode(path))

        intercept(monkeypatch, cluster, messages.WriteRows, to_the_decoy)
        trainer.save(tmp_path / "c")
        assert [path.read_bytes() == data for path, data in before.items()] == [True]
        assert rows_of(tmp_path / "c").equal(rows_of(source))

    def test_a_rank_reads_no_other_file(self, cluster, tiny, source, tmp_path, monkeypatch):
        """The other has the same header, size and date."""
        (other := tmp_path / "c").write_bytes(source.read_bytes()[:-400] + bytes(400))
        shutil.copystat(source, other)

        def to_the_other(message):
            return structs.replace(message, path=os.fsencode(other))

        reads = intercept(monkeypatch, cluster, messages.ReadRows, to_the_other)
        assert held(Trainer(tiny, SETTINGS, source, backend=cluster)).equal(rows_of(source))
        assert reads

    def test_a_full_disk_keeps_the_last_checkpoint_and_the_job(
        self, cluster, trainer, source, tmp_path, monkeypatch
    ):
        path = Path(shutil.copy(source, tmp_path))
        processes = [psutil.Process(), worker(cluster, 1), worker(cluster, 2)]
        usual = processes[0].rlimit(psutil.RLIMIT_FSIZE)

        def limit(size):
            for process in processes:
                process.rlimit(psutil.RLIMIT_FSIZE, (size, usual[1]))

        with monkeypatch.context() as patch, pytest.raises(OSError) as caught:
            intercept(patch, cluster, messages.WriteRows, lambda _: limit(900_000))
            try:
                trainer.save(path)
            finally:
                limit(usual[0])
        assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == source.read_bytes()
        trainer.save(path)
        assert rows_of(path).equal(rows_of(source))

    def test_ctrl_c_keeps_the_last_checkpoint_and_the_job(
        self, cluster, trainer, source, tmp_path, monkeypatch
    ):
        path = Path(shutil.copy(source, tmp_path))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            intercept(
                patch, cluster, messages.WriteRows, lambda _: signal.raise_signal(signal.SIGINT)
            )
            trainer.save(path)
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == source.read_bytes()
        assert held(trainer).equal(rows_of(source))

    def test_damaged_rows_become_padding_on_every_rank(self, cluster, tiny, source, tmp_path):
        with open_tensors(source, "pt") as file:
            metadata, tensors = file.metadata(), load_file(source)
        tensors["values"][[5, 3000, -1], 4] = torch.tensor([torch.nan, torch.inf, 1e35])
        save_file(tensors, tmp_path / "c", metadata)
        shared, alone = (
            Trainer(tiny, SETTINGS, tmp_path / "c", backend=b) for b in (cluster, "cpu")
        )
        assert held(shared).equal(held(alone)) and (~held(shared).any(1)).sum() == 3
        said = []
        for trainer in shared, alone:
            with pytest.warns(SceneWarning), pytest.raises(InputError) as caught:
                ply.write_in_pieces(tmp_path / "scene.ply", trainer.scene_in_pieces())
            said.append(str(caught.value))
        assert said[0] == said[1]

    @pytest.mark.parametrize("version", [1, 2, 3])
    def test_every_released_version_resumes(self, version, cluster, tiny):
        path = Path(__file__).parents[1] / "splat" / "train" / f"checkpoint-v{version}.safetensors"
        trainer = Trainer(tiny, read_checkpoint(path).settings, path, backend=cluster)
        assert held(trainer).equal(rows_of(path))
        assert list(trainer.steps()) and trainer.finished


def test_a_rank_that_dies_leaves_the_last_checkpoint(tiny, source, tmp_path, monkeypatch):
    path = Path(shutil.copy(source, tmp_path))
    with running(2) as cluster:
        trainer, process = Trainer(tiny, SETTINGS, path, backend=cluster), worker(cluster, 1)
        intercept(monkeypatch, cluster, messages.WriteRows, lambda m: m.start and process.kill())
        with pytest.raises(WorkerError, match="worker 1 was killed by SIGKILL"):
            trainer.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == source.read_bytes()

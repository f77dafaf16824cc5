"""What tests/faults cannot show from outside: locks, the order of flushes, and other systems."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from tilesplat.splat.io.atomic import (
    atomic_file,
    atomic_files,
    clear_abandoned,
    scratch_folder,
    temporary,
)

fcntl = pytest.importorskip("fcntl")
ABANDONED = ".tilesplat-0123456789abcdef.partial"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def write_all(folder, names, text):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_only_what_a_dead_process_left_is_cleared(tmp_path):
    write_all(tmp_path, [f"{ABANDONED}/page", ".tilesplat-mine.partial"], "")
    with scratch_folder(tmp_path) as live, atomic_file(tmp_path / "file") as file:
        (live / "page").touch()
        file.write(b"whole")
        clear_abandoned(tmp_path)
        assert (live / "page").exists()
    assert contents(tmp_path) == {"file": "whole", ".tilesplat-mine.partial": ""}


def test_without_locks_writing_works_and_nothing_is_taken_for_abandoned(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    write_all(tmp_path, [ABANDONED], "perhaps in use")
    with atomic_file(tmp_path / "file") as file:
        file.write(b"whole")
    assert contents(tmp_path) == {"file": "whole", ABANDONED: "perhaps in use"}


@pytest.mark.parametrize("platform", ["linux", "win32"])
def test_a_lock_has_one_holder(tmp_path, monkeypatch, platform):
    monkeypatch.setattr(temporary, "sys", SimpleNamespace(platform=platform))
    for _ in range(2):
        with temporary.locked(tmp_path / "lock"), pytest.raises(temporary.BusyError):
            temporary.locked(tmp_path / "lock").__enter__()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("together", [False, True])
def test_a_file_is_flushed_before_its_rename_and_its_folder_after(tmp_path, monkeypatch, together):
    flushed, target = [], tmp_path / "file"
    monkeypatch.setattr(os, "fsync", lambda d: flushed.append((os.fstat(d), target.exists())))
    if together:
        with atomic_files(tmp_path) as stage:
            write_all(stage.path, ["file"], "whole")
            stage.commit([Path("file")])
    else:
        with atomic_file(target) as file:
            file.write(b"whole")
    assert (target.stat().st_ino, 5, False) in [(s.st_ino, s.st_size, at) for s, at in flushed]
    assert (tmp_path.stat().st_ino, True) in [(s.st_ino, at) for s, at in flushed]


@pytest.mark.parametrize("failing", range(6))
def test_a_swap_whose_rename_fails_leaves_all_of_the_old_or_all_of_the_new(
    tmp_path, monkeypatch, failing
):
    def replace(source, target, usual=Path.replace):
        if calls.append(source) or len(calls) == failing + 1:
            raise OSError(errno.EIO, "Input/output error")
        return usual(source, target)

    names, calls = ["a", "b", "deep/c"], []
    write_all(tmp_path, [*names, "scores/d"], "old")
    old = contents(tmp_path)
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(OSError), atomic_files(tmp_path) as stage:
        write_all(stage.path, names, "new")
        stage.commit(list(map(Path, names)), [tmp_path / "scores/d"])
    assert contents(tmp_path) == (old if failing < 4 else dict.fromkeys(names, "new"))


def test_a_link_to_a_read_only_file_can_be_swapped_in(tmp_path, monkeypatch):
    """Root may write to anything, so this looks at how the file is opened."""
    write_all(tmp_path, ["photo"], "kept")
    access = {}

    def note(descriptor):
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        access[os.fstat(descriptor).st_ino] = flags & os.O_ACCMODE

    monkeypatch.setattr(os, "fsync", note)
    with atomic_files(tmp_path) as stage:
        os.link(tmp_path / "photo", stage.path / "link")
        stage.commit([Path("link")])
    assert access[(tmp_path / "link").stat().st_ino] == os.O_RDONLY


def test_a_folder_in_a_file_s_place_is_never_swapped_away(tmp_path):
    write_all(tmp_path, ["a", "b/notes"], "mine")
    with pytest.raises(IsADirectoryError), atomic_files(tmp_path) as stage:
        write_all(stage.path, "ab", "new")
        stage.commit(stage.files())
    assert contents(tmp_path) == {"a": "mine", "b/notes": "mine"}

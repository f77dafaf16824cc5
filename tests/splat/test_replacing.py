"""What a file keeps when it is replaced: its permissions, and being a link, a pipe or a device."""

import errno
import os
import stat
import struct
import sys
import tempfile
from itertools import count
from pathlib import Path

import pytest

from tilesplat.splat.io.atomic import atomic_file, atomic_files, clear_abandoned

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's access lists")
ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
NOBODY = 65534


def alone(path, content=b"new"):
    with atomic_file(path) as file:
        file.write(content)


def together(path, content=b"new", first=False):
    with atomic_files(path.parent) as stage:
        (stage.path / path.name).write_bytes(content)
        (stage.path / "other").write_bytes(content)
        stage.commit([Path("other"), Path(path.name)][:: -1 if first else 1])


def first(path, content=b"new"):
    together(path, content, first=True)


def withdrawn_before(path, content=b"new"):
    """As a run does with its report."""
    with atomic_files(path.parent) as stage:
        (stage.path / "other").write_bytes(content)
        stage.commit([Path("other")], [path])
    alone(path, content)


@pytest.fixture(params=[alone, together, first, withdrawn_before])
def write(request):
    return request.param


@pytest.fixture(params=["same disk", "other disk"])
def elsewhere(request, tmp_path):
    parent = tmp_path.parent if request.param == "same disk" else Path("/dev/shm")
    if request.param == "other disk" and parent.stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("/dev/shm is no other file system")
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield Path(folder)


def old(path, mode=0o600):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"old")
    path.chmod(mode)
    return path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def letting_nobody_read():
    """The kernel's form: a version, then the owner, one user, the group, the mask and the rest."""
    entries = (1, 6, -1), (2, 4, NOBODY), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def set_list(path, name):
    try:
        os.setxattr(path, name, letting_nobody_read())
    except OSError:
        pytest.skip("this file system has no access lists")


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o444])
def test_a_file_keeps_its_mode_and_its_owner(tmp_path, write, mode):
    path = old(tmp_path / "a", mode)
    owner = (NOBODY, NOBODY) if os.getuid() == 0 else (os.getuid(), path.stat().st_gid)
    os.chown(path, *owner)
    write(path)
    assert (path.read_bytes(), mode_of(path)) == (b"new", mode)
    assert (path.stat().st_uid, path.stat().st_gid) == owner


def test_a_new_file_has_the_usual_mode(tmp_path, write):
    (tmp_path / "usual").touch()
    write(tmp_path / "a")
    assert mode_of(tmp_path / "a") == mode_of(tmp_path / "usual")


def test_a_file_keeps_its_access_list_and_gains_none_from_its_folder(tmp_path, write):
    listed, plain = old(tmp_path / "listed"), old(tmp_path / "plain", 0o640)
    set_list(listed, ACL)
    write(listed)
    assert os.getxattr(listed, ACL) == letting_nobody_read()
    set_list(tmp_path, DEFAULT_ACL)
    write(plain)
    assert (ACL in os.listxattr(plain), mode_of(plain)) == (False, 0o640)


@pytest.mark.skipif(sys.platform != "linux" or os.getuid(), reason="it gives a file away")
@pytest.mark.parametrize(("mode", "left"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_where_the_group_cannot_be_kept_nobody_gains(tmp_path, monkeypatch, write, mode, left):
    def refuse(*_):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    os.chown(path := old(tmp_path / "a", mode), -1, NOBODY)
    monkeypatch.setattr(os, "chown", refuse)
    write(path)
    assert mode_of(path) == left


def test_a_private_file_s_replacement_is_private_while_it_is_written(tmp_path):
    with atomic_file(old(tmp_path / "a")), atomic_files(tmp_path):
        assert [mode_of(path) & 0o077 for path in tmp_path.glob("*.partial")] == [0, 0]


@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_stays_and_its_target_is_replaced(tmp_path, elsewhere, write, dangling):
    target = elsewhere / "real" if dangling else old(elsewhere / "real")
    (elsewhere / "between").symlink_to("real")
    text = Path(os.path.relpath(elsewhere / "between", tmp_path))
    (tmp_path / "a").symlink_to(text)
    write(tmp_path / "a")
    assert ((tmp_path / "a").readlink(), target.read_bytes()) == (text, b"new")
    assert dangling or mode_of(target) == 0o600
    assert sorted(path.name for path in elsewhere.iterdir()) == ["between", "real"]


@pytest.mark.parametrize("write", [alone, together])
@pytest.mark.parametrize("target", ["a", "absent/real", "store"])
def test_a_link_that_cannot_be_written_through_is_named_and_left(tmp_path, write, target):
    old(tmp_path / "store", 0o444)
    (tmp_path / "a").symlink_to(target)
    with pytest.raises(OSError) as failure:
        write(tmp_path / "a")
    assert failure.value.filename == str(tmp_path / "a")
    assert (tmp_path / "a").is_symlink() and (tmp_path / "store").read_bytes() == b"old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "store"]


def test_a_pipe_is_written_into(tmp_path, write):
    os.mkfifo(path := tmp_path / "a")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write(path)
        assert (pipe.read(), path.is_fifo()) == (b"new", True)


@pytest.mark.parametrize("linked", [False, True])
def test_a_folder_keeps_its_modes_and_a_photo_linked_into_it_its_own(tmp_path, elsewhere, linked):
    real = elsewhere / "real" if linked else tmp_path / "capture"
    old(real / "model"), old(real / "photo"), old(real / "stale"), real.chmod(0o700)
    photo = old(tmp_path / "photo", 0o644)
    if linked:
        (tmp_path / "capture").symlink_to(real)
    with atomic_files(tmp_path) as stage:
        old(stage.path / "capture/model", 0o644).write_bytes(b"new")
        os.link(photo, stage.path / "capture/photo")
        stage.commit([Path("capture")])
    assert (tmp_path / "capture").is_symlink() == linked
    assert sorted(path.name for path in real.iterdir()) == ["model", "photo"]
    assert (real / "model").read_bytes() == b"new"
    assert [mode_of(path) for path in (real, real / "model", photo)] == [0o700, 0o600, 0o644]


def test_an_emptied_private_folder_stays(tmp_path):
    scores = [old(tmp_path / name / "a") for name in ("private", "usual")]
    (tmp_path / "private").chmod(0o700)
    with atomic_files(tmp_path) as stage:
        (stage.path / "scene").touch()
        stage.commit([Path("scene")], scores)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["private", "scene"]


def killed_at(moment, work):
    """Whether a process that does `work` got as far as that change to the disk, and died."""
    if not (child := os.fork()):
        changes = count()

        def audit(event, arguments):
            changing = ("os.rename", "os.remove", "os.symlink", "os.chmod", "shutil.copyfile")
            if event in changing and next(changes) == moment:
                if event == "shutil.copyfile":
                    Path(arguments[1]).write_bytes(b"ne")
                os._exit(1)

        sys.addaudithook(audit)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(2)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code != 2
    return code


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("links", [["a"], ["b"], ["a", "b", "deep"]], ids="+".join)
def test_a_kill_at_any_moment_of_a_swap_through_links_leaves_old_or_new(
    tmp_path, elsewhere, monkeypatch, links
):
    def swap():
        with atomic_files(folder) as stage:
            for name in names:
                old(stage.path / name).write_bytes(b"new")
            stage.commit(list(map(Path, names)))

    def shown():
        return {(folder / name).read_bytes() for name in names if (folder / name).exists()}

    monkeypatch.setattr(os, "fsync", lambda _: None)  # a kill loses no page
    names, endings = ["a", "b", "deep/c"], set()
    for moment in count():
        (folder := tmp_path / str(moment)).mkdir()
        for name in names:
            old((elsewhere if name.partition("/")[0] in links else tmp_path) / str(moment) / name)
        for name in links:
            (folder / name).symlink_to(elsewhere / str(moment) / name)
        was_killed = killed_at(moment, swap)
        assert len(shown()) == 1 and (folder / "a").exists()
        clear_abandoned(folder)
        assert [mode_of(folder / name) for name in names] == [0o600] * 3
        assert len(shown()) == 1 and all((folder / name).is_symlink() for name in links)
        endings |= shown()
        if not was_killed:
            break
    assert endings == {b"old", b"new"}

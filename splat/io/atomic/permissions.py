"""Preserving what a replaced file was: its permissions, or being a link, a pipe or a device."""

import errno
import os
import shutil
import stat
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Linux keeps access lists and security labels as extended attributes.
_LISTS = "system.posix_acl_access", "system.posix_acl_default", "system.nfs4_acl"
_ATTRIBUTES = (*_LISTS, "security.selinux")


@dataclass(frozen=True)
class Permissions:
    mode: int
    owner: int
    group: int
    attributes: dict[str, bytes]

    @staticmethod
    def of(path: Path) -> "Permissions | None":
        """Returns a path's permissions, or None if nothing is there."""
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        attributes = {}
        if sys.platform == "linux":
            for name in _ATTRIBUTES:
                with suppress(OSError):
                    attributes[name] = os.getxattr(path, name)
        # New contents do not inherit the right to run as their owner.
        mode = stat.S_IMODE(status.st_mode) & (0o7777 if stat.S_ISDIR(status.st_mode) else 0o777)
        return Permissions(mode, status.st_uid, status.st_gid, attributes)

    def give_to(self, path: Path) -> None:
        """Applies the permissions. Whatever the system refuses leaves the file more private."""
        if sys.platform == "win32":  # a file has its folder's access list, and no mode to speak of
            return
        with suppress(OSError):
            os.chown(path, -1, self.group)
        mode, same_group = self.mode, path.stat().st_gid == self.group
        has_list = any(name in self.attributes for name in _LISTS)
        if not self._give_attributes(path, same_group) or (has_list and not same_group):
            mode &= ~0o077
        elif not same_group:  # whoever changes class, from the group or into it, gains nothing
            common = mode >> 3 & mode & 0o7
            mode = mode & ~0o077 | common << 3 | common
        with suppress(OSError):  # FAT has no modes
            path.chmod(mode)
        with suppress(OSError):  # last, as the file is then another's
            os.chown(path, self.owner, -1)

    def _give_attributes(self, path: Path, with_lists: bool) -> bool:
        """Copies the extended attributes. Returns True if no access list was lost, and none that
        was inherited from the folder remains."""
        whole = True
        if sys.platform == "linux":
            for name in _ATTRIBUTES:
                try:
                    if name in self.attributes and (with_lists or name not in _LISTS):
                        os.setxattr(path, name, self.attributes[name])
                    elif name in _LISTS:
                        os.getxattr(path, name)
                        os.removexattr(path, name)
                except OSError as error:
                    absent = error.errno in (errno.ENODATA, errno.ENOTSUP)
                    whole &= name not in _LISTS or (absent and name not in self.attributes)
        return whole


def inherit(new: Path, old: Path) -> None:
    """Gives `new` the permissions of `old`, and recursively each entry those of its namesake."""
    status = new.lstat()
    is_folder = stat.S_ISDIR(status.st_mode)
    if not is_folder and (status.st_nlink > 1 or new.is_symlink()):
        return  # another name for a file of the user's, such as a photo
    if is_folder == old.is_dir() and (permissions := Permissions.of(old)):
        for entry in new.iterdir() if is_folder else ():
            inherit(entry, old / entry.name)
        permissions.give_to(new)


# A run removes its old scores along with its old scene, and writes new scores only later. Until
# then, this maps each absolute path to what it was: a link's target, or a file's permissions.
_withdrawn: dict[Path, Path | Permissions] = {}


def is_stream(path: Path) -> bool:
    """Returns whether the path leads to a pipe or a device, which must never be replaced."""
    with suppress(OSError):
        mode = path.stat().st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)
    return False


def pour(source: Path, stream: Path) -> None:
    """Copies a file into a pipe or a device."""
    with source.open("rb") as file, stream.open("wb") as sink:
        shutil.copyfileobj(file, sink)


def destination(path: Path) -> Path:
    """Returns the file to replace, following a link so that it stays one. Raises OSError if that
    file must not be replaced."""
    try:
        mode = path.stat().st_mode  # raises for a loop, and for a link that the system distrusts
    except FileNotFoundError:
        mode = stat.S_IFREG | stat.S_IWUSR
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise OSError(errno.EINVAL, "it is a socket or a device, and no file", str(path))
    if not path.is_symlink():
        return path
    target = Path(os.path.realpath(path))
    if not mode & 0o222:  # as in the stores of git-annex and DVC, which other links share
        raise OSError(errno.EACCES, f"it is a link to {target}, which is read-only", str(path))
    if not target.parent.is_dir():
        raise OSError(
            errno.ENOENT, f"it is a link into {target.parent}, which is missing", str(path)
        )
    return target


def note_withdrawal(path: Path) -> None:
    """Remembers the link or the permissions of a file that is about to be removed."""
    if was := path.readlink() if path.is_symlink() else Permissions.of(path):
        _withdrawn[path.absolute()] = was


def reinstate(path: Path) -> Permissions | None:
    """Call this before writing `path`. If this process removed a link there, it is restored. If it
    removed a file, that file's permissions are returned."""
    was = _withdrawn.pop(path.absolute(), None)
    if os.path.lexists(path):
        return None
    if isinstance(was, Path):
        path.symlink_to(was)
        return None
    return was

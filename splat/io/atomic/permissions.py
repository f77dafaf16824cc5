"""Who may read and write a file, carried over to the file that replaces it."""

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
        """None if nothing is there."""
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
        """As far as the system permits. What it does not permit makes the file more private."""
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
        """Whether no access list was lost, nor one from the folder left on."""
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
    """Gives `new` the permissions of `old`, and what is in it those of its namesake in `old`."""
    status = new.lstat()
    is_folder = stat.S_ISDIR(status.st_mode)
    if not is_folder and (status.st_nlink > 1 or new.is_symlink()):
        return  # another name for a file of the user's, such as a photo
    if is_folder == old.is_dir() and (permissions := Permissions.of(old)):
        for entry in new.iterdir() if is_folder else ():
            inherit(entry, old / entry.name)
        permissions.give_to(new)


# A run withdraws its earlier scores with its scene, and writes the new ones only later. Until then,
# this holds what each had been, by its absolute path: a link's text, or a file's permissions.
_withdrawn: dict[Path, Path | Permissions] = {}


def is_stream(path: Path) -> bool:
    """Whether it leads to a pipe or a device, which is written into and never replaced."""
    with suppress(OSError):
        mode = path.stat().st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISCHR(mode)
    return False


def pour(source: Path, stream: Path) -> None:
    with source.open("rb") as file, stream.open("wb") as sink:
        shutil.copyfileobj(file, sink)


def destination(path: Path) -> Path:
    """What to replace, so that a link stays one. Raises OSError if that must not be replaced."""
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
    if was := path.readlink() if path.is_symlink() else Permissions.of(path):
        _withdrawn[path.absolute()] = was


def reinstate(path: Path) -> Permissions | None:
    """For a name that is about to be written. If this process withdrew a link there, puts it
    back, and if a file, returns its permissions."""
    was = _withdrawn.pop(path.absolute(), None)
    if os.path.lexists(path):
        return None
    if isinstance(was, Path):
        path.symlink_to(was)
        return None
    return was

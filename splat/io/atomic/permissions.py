"""Who may read and write a file, carried over to the file that replaces it."""

import errno
import os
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

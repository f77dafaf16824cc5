"""Writing a file, or several, so that readers see the old or the new, and never a part."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from .moving import sync_folders
from .permissions import Permissions
from .places import destination, is_stream, pour, reinstate
from .scratch import clear_abandoned, naming, scratch_folder
from .swap import NEW, swap
from .temporary import reserved

_clear_once = lru_cache(64)(clear_abandoned)  # and not for each of a video's frames


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """What is written replaces `path` when the block ends without an error.

    The file keeps its permissions, a link is followed, and a pipe or a device is written into.
    """
    if is_stream(path):
        with scratch_folder() as scratch:  # writers seek, and may fail half-way
            with (scratch / NEW).open("wb") as file:
                yield file
            with naming(path):
                pour(scratch / NEW, path)
        return
    withdrawn, target = reinstate(path), destination(path)
    earlier = withdrawn or Permissions.of(target)
    _clear_once(target.parent.absolute())
    with naming(path, target.parent), reserved(target.parent) as temporary:
        temporary.touch(0o600 if earlier else 0o666, exist_ok=False)
        with temporary.open("wb") as file:
            yield file
            file.flush()
            if permissions := Permissions.of(target) or earlier:  # they may have changed
                permissions.give_to(temporary)
            os.fsync(file.fileno())
        temporary.replace(target)
        sync_folders([target.parent])


@dataclass(frozen=True)
class Stage:
    """Where new files wait, each under the name that it will have in `folder`."""

    path: Path
    folder: Path

    def files(self) -> list[Path]:
        return sorted(p.relative_to(self.path) for p in self.path.rglob("*") if not p.is_dir())

    def commit(self, names: Sequence[Path], obsolete: Sequence[Path] = ()) -> None:
        """Moves `names` in, in that order. The first is never absent, if it is a file. `obsolete`
        are the paths of other files in the folder that belong to the old result."""
        swap(self.path.parent, names, [path.relative_to(self.folder) for path in obsolete])


@contextmanager
def atomic_files(folder: Path) -> Iterator[Stage]:
    """What is not committed is discarded."""
    with scratch_folder(folder) as scratch:
        stage = Stage(scratch / NEW, folder)
        stage.path.mkdir()
        try:
            yield stage
        except OSError as error:
            if (path := Path(str(error.filename))).is_relative_to(stage.path):
                error.filename = str(folder / path.relative_to(stage.path))
            raise

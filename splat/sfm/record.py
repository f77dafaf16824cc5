"""solve.json, which says what a solved capture was made from. docs/formats.md specifies it."""

from pathlib import Path
from typing import Annotated

import msgspec

from ..io.versions import require_known
from .job import Failure
from .note import Note
from .unposed import RECORD_FILE

VERSION = 1
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 31)]


class _Versioned(msgspec.Struct, frozen=True):
    version: int


class Record(_Versioned, frozen=True):
    source: str  # for people; the next two identify it
    stamp: str
    digest: str
    shots: _Count  # photos or frames that were given to the solver
    registered: _Count
    unregistered: dict[str, Failure]
    points: int
    reprojection_error: float  # pixels
    mapper: str
    seconds: Annotated[float, msgspec.Meta(ge=0, le=1e9)]
    notes: list[Note]  # for the user, each time that the capture is used
    weak: bool | None = None  # None until the model has been judged
    doubtful: list[str] = []  # the shots that may be misplaced

    @property
    def share(self) -> float:
        return self.registered / max(self.shots, 1)

    @property
    def is_weak(self) -> bool:
        """Whether the poses may spoil the scene. A warning among the notes then says why."""
        return bool(self.weak)


def read_record(capture: Path) -> Record | None:
    """None if it is absent or damaged: the poses are then solved again. A newer one is refused,
    so that they are not."""
    path = capture / RECORD_FILE
    try:
        text = path.read_bytes()
        require_known(path, msgspec.json.decode(text, type=_Versioned).version, VERSION)
        record = msgspec.json.decode(text, type=Record)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return record if record.version == VERSION else None


def write_record(capture: Path, record: Record) -> None:
    (capture / RECORD_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(record)) + b"\n")

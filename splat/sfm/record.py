"""solve.json, which says what a solved capture was made from. docs/formats.md specifies it."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..errors import require_known
from ..notes import Note
from .job import Failure
from .unposed import RECORD_FILE

VERSION = 1
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 31)]


class _Versioned(msgspec.Struct, frozen=True):
    version: int


class _StoredNote(msgspec.Struct):
    fact: str
    remedy: str = ""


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
        record = msgspec.json.decode(text, type=Record, dec_hook=_decode_note)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return record if record.version == VERSION else None


def write_record(capture: Path, record: Record) -> None:
    notes = [_StoredNote(str(note), note.remedy) for note in record.notes]
    text = msgspec.json.encode(msgspec.structs.asdict(record) | {"notes": notes})
    (capture / RECORD_FILE).write_bytes(msgspec.json.format(text) + b"\n")


def _decode_note(_: type, stored: Any) -> Note:
    note = msgspec.convert(stored, _StoredNote)
    return Note(note.fact, note.remedy)

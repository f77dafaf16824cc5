"""From footage to a COLMAP capture in a folder of its own, which appears whole or not at all."""

import os
import time
from pathlib import Path

from msgspec.structs import replace

from ..errors import InputError
from ..io.atomic import atomic_files, scratch_folder
from .job import COPIES, MODEL, Job
from .judgement import MOVE, Judgement, judge
from .model import read_model
from .process import Report, require_solver, run_solver
from .record import VERSION, Record, read_record, write_record
from .shots import ShotMaker
from .unposed import MIN_PHOTOS, RECORD_FILE, VIDEO_SUFFIXES, Unposed
from .verdict import failure_notes, noun_of, too_few, unsolvable

MAX_THREADS = 16  # each takes about 200 MB to find features


def earlier_solve(unposed: Unposed, capture: Path) -> Record | None:
    """That of `capture`, if it is whole and was made from this very footage. Like a new solve, it
    is refused if the footage shows no depth."""
    record = read_record(capture)
    if not (record and is_solve_of(unposed, capture)):
        return None
    return _accepted(record, capture, unposed) if record.weak is None else record


def is_solve_of(unposed: Unposed, capture: Path) -> bool:
    record = read_record(capture)
    if not (record and _is_whole(capture, record)):
        return False
    return record.stamp == unposed.stamp() or record.digest == unposed.digest()


def judged(record: Record, capture: Path) -> Record:
    """For a capture that is used whatever its model is like: a lack of depth is a warning too."""
    if record.weak is not None:
        return record
    noun = "frames" if Path(record.source).suffix.lower() in VIDEO_SUFFIXES else "photos"
    try:
        return _with(record, _judge(record, capture, noun))
    except InputError:  # a model without tracks cannot be judged, and loading refuses a damaged one
        return record


def solve(unposed: Unposed, capture: Path, threads: int, report: Report) -> Record:
    """Replaces an earlier solve in `capture`. The caller keeps other runs out of its parent."""
    require_solver(unposed.path)
    _check_room(unposed, capture)
    capture.parent.mkdir(parents=True, exist_ok=True)
    with atomic_files(capture.parent) as stage, scratch_folder(capture.parent) as work:
        (new := stage.path / capture.name).mkdir()
        record = _solve_in(work, new, unposed, threads, report)
        stage.commit([Path(capture.name)])
    return record


def _solve_in(work: Path, capture: Path, unposed: Unposed, threads: int, report: Report) -> Record:
    began, notes = time.monotonic(), list(unposed.notes)
    stamp, digest = unposed.stamp(), unposed.digest()
    shots = ShotMaker(capture, work / COPIES, threads, report, notes).shots(unposed)
    if len(shots) < MIN_PHOTOS:
        raise too_few(unposed, len(shots), notes)
    outcome = run_solver(Job(shots, min(threads, MAX_THREADS)), work, report)
    registered = len(shots) - len(outcome.failures)
    if not registered:
        raise unsolvable(unposed, outcome)
    (capture / "sparse").mkdir()
    (work / MODEL).rename(capture / "sparse" / "0")
    for name in outcome.failures:
        (capture / "images" / name).unlink()
    record = Record(
        version=VERSION,
        source=os.fsencode(unposed.path).decode(errors="replace"),
        stamp=stamp,
        digest=digest,
        shots=len(shots),
        registered=registered,
        unregistered=outcome.failures,
        points=outcome.points,
        reprojection_error=outcome.error,
        mapper=outcome.mapper,
        seconds=time.monotonic() - began,
        notes=notes + failure_notes(outcome, noun_of(unposed)),
        doubtful=outcome.contradicted,
    )
    record = _accepted(record, capture, unposed)
    write_record(capture, record)
    return record


def _accepted(record: Record, capture: Path, unposed: Unposed) -> Record:
    judgement = _judge(record, capture, noun_of(unposed))
    if judgement.no_depth:
        raise InputError(unposed.path, f"{judgement.no_depth}.", MOVE)
    return _with(record, judgement)


def _judge(record: Record, capture: Path, noun: str) -> Judgement:
    return judge(read_model(capture / "sparse" / "0"), record.shots, record.doubtful, noun)


def _with(record: Record, judgement: Judgement) -> Record:
    notes, weak = [*judgement.warnings, *record.notes], bool(judgement.warnings)
    return replace(record, notes=notes, weak=weak, doubtful=judgement.doubtful)


def _check_room(unposed: Unposed, capture: Path) -> None:
    if unposed.path.resolve() == capture.parent.resolve():
        cause = "it is the input, which is never written to."
        raise InputError(capture.parent, cause, "Give -o another folder.")
    if unposed.path.resolve().is_relative_to(capture.resolve()):
        cause = "it holds the input, and the solved capture would replace it."
        raise InputError(capture, cause, "Give -o another folder.")
    if os.path.lexists(capture) and not (capture / RECORD_FILE).is_file():
        cause = "the solved capture goes here, and this is something else."
        raise InputError(capture, cause, "Move it away, or give -o another folder.")


def _is_whole(capture: Path, record: Record) -> bool:
    model = [capture / "sparse" / "0" / f"{name}.bin" for name in ("cameras", "images", "points3D")]
    images = sum(len(names) for _, _, names in os.walk(capture / "images"))
    return all(file.is_file() for file in model) and images >= record.registered

"""The capture that a run trains on: as it is given, ray-traced, or with its poses solved first."""

import os
from pathlib import Path

from typer import Exit

from ...codec.run.folder import RunFolder
from ...raster.cpu.machine import default_machine
from ...splat import Capture, InputError, load_capture
from ...splat.datasets.demo import write_demo_capture
from ...splat.datasets.reconstruction import NoPosesError
from ...splat.io.atomic import atomic_files
from ...splat.sfm.record import Record, read_record
from ...splat.sfm.solve import earlier_solve, is_solve_of, judged, solve
from ...splat.sfm.unposed import Unposed, find_unposed, is_video
from ..console.progress import Meter, Stages, duration, say
from .options import RunOptions


def capture_of(
    options: RunOptions, folder: RunFolder, was_solved: bool | None
) -> tuple[Capture, Record | None]:
    """The record is that of the solve, if the input had no poses. `was_solved` is whether it had
    none when this run began, or None for a new run."""
    path = folder.demo_capture if options.demo or not options.capture else Path(options.capture)
    if options.demo:
        _write_demo(folder)
    if was_solved:
        record = _resumed(path, folder)
    elif is_video(path) and was_solved is None:
        record = _solved(find_unposed(path), folder)
    else:
        try:
            capture = _load(path, options)
            folder.refuse_input(path, capture.views)
            return capture, None
        except NoPosesError:
            if was_solved is not None or not (unposed := find_unposed(path, folder.path)):
                raise
        record = _solved(unposed, folder)
    say(f"Poses: {describe_solve(record)}.")
    for note in record.notes:
        say(f"{'warning' if note.remedy else 'note'}: {note.with_remedy()}")
    return _load(folder.solved_capture, options), record


def given_solve(options: RunOptions) -> Record | None:
    """That of the capture, if another run solved it. Its warnings hold for this run too."""
    path = Path(options.capture) if options.capture else None
    record = path and path.is_dir() and read_record(path)
    return judged(record, path) if path and record else None


def describe_solve(record: Record) -> str:
    share = f"{record.registered} of {record.shots} registered ({record.share:.0%})"
    fit = f"{record.points:,} points that reproject within {record.reprojection_error:.2f} px"
    return f"{share} in {duration(record.seconds)}, with {fit}"


def _write_demo(folder: RunFolder) -> None:
    say("Ray-tracing the demo capture")
    with atomic_files(folder.path) as stage:
        write_demo_capture(stage.path / folder.demo_capture.name)
        stage.commit(stage.files())


def _load(path: Path, options: RunOptions) -> Capture:
    with Meter("Loading") as meter:
        capture = load_capture(path, **options.loading(), on_progress=meter.count)
    for note in capture.notes:
        say(f"note: {note}")
    return capture


def _resumed(path: Path, folder: RunFolder) -> Record:
    """Never solves again: new poses would not be those that the checkpoint was trained on."""
    if (kept := read_record(folder.solved_capture)) is None:
        cause = "the poses that this run was started with are not here."
        raise InputError(folder.solved_capture, cause, "Restore them, or start with --overwrite.")
    try:
        unposed = find_unposed(path, folder.path)
        changed = not (unposed and is_solve_of(unposed, folder.solved_capture))
    except (InputError, OSError):  # it has a model now, or it has gone
        changed = os.path.lexists(path)
    if changed:
        fact = f"{path} has changed, and the run goes on with {folder.solved_capture}."
        say(f"note: {fact} To use it as it is now, start again with --overwrite.")
    return judged(kept, folder.solved_capture)


def _solved(unposed: Unposed | None, folder: RunFolder) -> Record:
    assert unposed is not None
    if record := earlier_solve(unposed, folder.solved_capture):
        say(f"The input is unchanged, so the poses in {folder.solved_capture} are used again.")
        return record
    try:
        with Stages() as stages:
            return solve(unposed, folder.solved_capture, default_machine().threads, stages.count)
    except KeyboardInterrupt:
        say("Stopped before the poses were solved. Run the same command to start again.")
        raise Exit(1) from None

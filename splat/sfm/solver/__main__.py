"""Solves the job in the working directory. Progress is a line of JSON each on standard output."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import msgspec
import pycolmap

from ..job import JOB_FILE, MODEL, OUTCOME_FILE, Job, Outcome
from .agreement import agreement_of
from .export import full_size_model
from .features import DATABASE, extract_features
from .mapping import failures, map_shots
from .matching import match_shots


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    pycolmap.logging.logtostderr = True  # and not to files in the temporary folder
    pycolmap.set_random_seed(0)
    job = msgspec.json.decode(Path(JOB_FILE).read_bytes(), type=Job)
    extract_features(job, _report)
    with pycolmap.Database.open(DATABASE) as database:
        graph = match_shots(database, job.threads, _report)
    model, mapper = map_shots(graph, job.threads, _report)
    outcome = Outcome({job.shots[i].name: why for i, why in failures(graph, model).items()})
    if model is not None:
        contradicted = [job.shots[i].name for i in agreement_of(model).contradicted]
        model = full_size_model(model, job.shots)
        Path(MODEL).mkdir()
        model.write_binary(MODEL)
        error = model.compute_mean_reprojection_error()
        outcome = Outcome(outcome.failures, model.num_points3D(), error, mapper, contradicted)
    Path(OUTCOME_FILE).write_bytes(msgspec.json.encode(outcome))


def _report(stage: str, done: int, total: int) -> None:
    print(json.dumps([stage, done, total]), flush=True)


def _leave_with_parent() -> None:
    """Standard input ends when the parent does, even if that is killed outright."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()

"""Running cases in a forked worker under limits, replacing it when it dies, and saving failures."""

import faulthandler
import os
import re
import signal
import tempfile
import time
import traceback
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path

import torch

from . import limits
from .case import ACCEPTED, FAILED, REFUSED, Outcome, files_of, judge, lay_out

PATIENCE = 300  # waits of a second, for a worker that neither answers nor uses its CPU time
CASES_A_WORKER = 2000  # caches and fragments must not add up to the memory cap
_LAST_WORDS = re.compile(r"SUMMARY: (.*)|(\w+\.\w+:\d+):\d+: runtime error")


@dataclass
class Tally:
    accepted: int = 0
    refused: int = 0
    failed: int = 0
    seconds: float = 0.0

    @property
    def cases(self):
        return self.accepted + self.refused + self.failed


class Worker:
    """Forked, so a new one costs no imports."""

    def __init__(self, subjects):
        self._subjects = {subject.name: subject for subject in subjects}
        self._scratch = tempfile.TemporaryDirectory(prefix="fuzz-")
        # Deep, so that a path with a few `..` in it stays inside.
        self.folder = Path(self._scratch.name, "a/b/c/d/case")
        self._log, self._pid = Path(self._scratch.name, "log"), None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stop()
        self._scratch.cleanup()

    def attempt(self, name, key, files=None):
        """The outcome, and its CPU seconds. The files follow from `key`, unless they are given."""
        if self._pid is None or self._cases == CASES_A_WORKER:
            self._start()
        self._cases += 1
        self._pipe.send((name, key, files))
        if not any(self._pipe.poll(1) for _ in range(PATIENCE)):
            self._stop()
            return Outcome(FAILED, "a deadlock", self._log.read_text(errors="replace")), 0.0
        try:
            return self._pipe.recv()
        except EOFError:
            return self._post_mortem(), 0.0

    def _start(self):
        self._stop()
        (self._pipe, theirs), self._cases = Pipe(), 0
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._pipe.close()
                self._serve(theirs)
            except BaseException:
                os.write(2, traceback.format_exc().encode())
            finally:
                os._exit(1)
        theirs.close()

    def _stop(self):
        if self._pid is not None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = None

    def _serve(self, pipe):
        log = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 2)
        faulthandler.disable()  # pytest's would write to the terminal, and hide a crash from ASan
        torch.set_num_threads(1)  # its threads did not come along
        limits.fill_free_heap()
        limits.cap_memory(os.getpid())
        while True:
            name, key, files = pipe.recv()
            subject = self._subjects[name]
            os.ftruncate(log, 0)
            limits.start_clock()
            began = time.process_time() + subject.helper_seconds()
            lay_out(self.folder, files_of(subject, key) if files is None else files)
            outcome = judge(subject, key, self.folder)
            pipe.send((outcome, time.process_time() + subject.helper_seconds() - began))

    def _post_mortem(self):
        code, self._pid = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]), None
        report = self._log.read_text(errors="replace")
        if found := _LAST_WORDS.search(report):
            kind = found[1] or f"undefined behaviour at {found[2]}"
        elif code == -signal.SIGPROF:
            kind = "a hang"
        else:
            kind = signal.Signals(-code).name if code < 0 else f"exit {code}"
        return Outcome(FAILED, kind, report)


def run(subjects, seconds, seed, failures):
    """Each subject gets its share of the time. A case depends only on its seed and its number."""
    tallies, seen = {subject.name: Tally() for subject in subjects}, set()
    for subject in subjects:
        files_of(subject, "", harmed=False)  # what it caches is then made once, for all workers
    with Worker(subjects) as worker:
        while sum(tally.seconds for tally in tallies.values()) < seconds:
            subject = min(subjects, key=lambda s: tallies[s.name].seconds / s.share)
            tally = tallies[subject.name]
            key = f"{subject.name}@{seed}-{tally.cases}"
            outcome, spent = worker.attempt(subject.name, key)
            tally.seconds += spent or 1  # a death counts too, or a campaign might never end
            tally.accepted += outcome.verdict == ACCEPTED
            tally.refused += outcome.verdict == REFUSED
            tally.failed += outcome.verdict == FAILED
            if outcome.verdict == FAILED and (subject.name, outcome.kind) not in seen:
                seen.add((subject.name, outcome.kind))
                lay_out(failures / key / "case", files_of(subject, key))
                (failures / key / "report.txt").write_text(outcome.report, errors="replace")
                print(f"{failures / key}: {outcome.kind}", flush=True)
    return tallies


def replay(saved, subject_named):
    """Whether it still fails."""
    subject, folder = subject_named(saved.name.partition("@")[0]), saved / "case"
    paths = filter(Path.is_file, folder.rglob("*"))
    files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    with Worker([subject]) as worker:
        outcome, _ = worker.attempt(subject.name, saved.name, files)
    print(f"{saved}: {outcome.verdict} {outcome.kind}\n{outcome.report}".rstrip(), flush=True)
    return outcome.verdict == FAILED


def summary(title, tallies):
    rows = {f"  {name}": tally for name, tally in tallies.items()}
    rows[title] = Tally(*map(sum, zip(*(vars(t).values() for t in tallies.values()), strict=True)))
    return "\n".join(
        f"{name:28}{t.seconds:7.0f} s{t.cases:9,} cases"
        f"{t.accepted / max(t.cases, 1):5.0%} accepted{t.failed:6,} failed"
        for name, t in rows.items()
    )

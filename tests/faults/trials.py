"""One scenario under each kind of fault. A trial yields what went wrong."""

import os
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import replace

from tilesplat.splat.io.atomic import clear_abandoned

from .judging import Expected, litter, of_ending, of_message, snapshot
from .process import Process, Trouble

NO_SPACE = ("No space left on device",)
UNWRITABLE = "Permission denied", "cannot be written to", "can be written to"
IN_USE = "another run is writing here", "already"
_CHECKPOINTS = "run/first-frame.safetensors", "run/motion.safetensors", "run/checkpoint.safetensors"


class Trials:
    def __init__(self, scenario, root):
        """First runs the scenario undisturbed, to learn its results and how often it writes."""
        self.scenario, self.root, self.out = scenario, root, root / "out"
        self.log = []  # the endings of the latest trial
        self.moments, self._seconds = {}, 0.0
        self._expected = {}
        self._reset({})
        self._undisturbed(scenario.arguments(scenario.earlier))
        self._earlier = snapshot(self.out)
        for replaces in self.starts():
            self._reset(old := self._earlier if replaces else {})
            began = time.monotonic()
            self.moments[replaces] = self._undisturbed(self._later(replaces)).moments
            self._seconds = time.monotonic() - began
            self._expected[replaces] = Expected(old, snapshot(self.out), scenario.exact)

    def starts(self):
        """Whether an earlier result is there to be replaced."""
        return {None: [False], "--resume": [True]}.get(self.scenario.replacing, [False, True])

    def kill(self, replaces, moment, number, delay):
        """At that moment, or `delay` of an undisturbed run's time after it."""
        process = self._begin(replaces, Trouble(hold_at=moment))
        if process.wait_until_held():
            if delay:
                process.release()
                time.sleep(delay * self._seconds)
            process.send(number)
            process.release()
        ending = self._ended(process)
        yield from of_ending(ending, (0, -number) if number == signal.SIGKILL else (0, 1))
        if ending.code == 1 and ("Stopped" not in ending.said or "error" in ending.said):
            yield "it does not say that it stopped"
        yield from self._aftermath(replaces, ending)

    def fill(self, replaces, moment, stays_full):
        process = self._begin(replaces, Trouble(full_at=moment, stays_full=stays_full))
        yield from self._refusal(replaces, self._ended(process), NO_SPACE)

    def fill_really(self, replaces, moment, spare_bytes):
        """The root is on a small file system of its own. This reaches other programs too."""
        process, ballast = self._begin(replaces, Trouble(hold_at=moment)), self.root / "ballast"
        process.wait_until_held()
        with ballast.open("wb") as file, suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.root).free - spare_bytes)
        process.release()
        ending = self._ended(process)
        ballast.unlink()
        yield from self._refusal(replaces, ending, NO_SPACE)

    def forbid(self, replaces):
        self._reset(self._expected[replaces].old)
        modes = {path: path.stat().st_mode for path in (self.out, *self.out.rglob("*"))}
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        ending = self._ended(self._start(self._later(replaces), Trouble(unprivileged=True)))
        for path, mode in modes.items():
            path.chmod(mode)
        yield from of_ending(ending, (2,))
        yield from of_message(ending, UNWRITABLE)
        if snapshot(self.out) != self._expected[replaces].old:
            yield "the output has changed"

    def race(self, overwrites, moment):
        """While one run is held, a second goes for the same output with another result."""
        scenario, expected = self.scenario, self._expected[False]
        self._reset({})
        first = self._start(scenario.arguments(scenario.later, overwrites), Trouble(hold_at=moment))
        first.wait_until_held()
        second = self._start(scenario.arguments(scenario.earlier, overwrites))
        second.ends_within(1 + 2 * self._seconds)  # or it waits its turn
        first.release()
        self.log = endings = [first.ending(is_last=False), second.ending()]
        for ending in endings:
            yield from of_ending(ending, (0, 2))
            yield from of_message(ending, IN_USE) if ending.code else ()
        winners = [replace(expected, new=new) for new in (expected.new, self._earlier)]
        winners = [one for one, ending in zip(winners, endings, strict=True) if ending.code == 0]
        if not winners or (len(winners) == 2 and not overwrites):
            yield f"{len(winners)} runs succeeded"
        if all(list(winner.finished(snapshot(self.out))) for winner in winners):
            yield "the output is not that of a run which succeeded"
        yield from litter(self.root)

    def _refusal(self, replaces, ending, causes):
        yield from of_ending(ending, (0, 1, 2))
        yield from of_message(ending, causes) if ending.code else ()
        yield from self._aftermath(replaces, ending)

    def _aftermath(self, replaces, ending):
        expected, found = self._expected[replaces], snapshot(self.out)
        yield from expected.unmixed(found)
        if ending.code != -signal.SIGKILL:
            yield from litter(self.root)
        if ending.code == 0:
            yield from expected.finished(found)
            return
        yield from expected.nothing_lost(settled := self._settled())
        if not self.scenario.replacing:
            for name in found:
                (self.out / name).unlink()
        again = self._ended(self._start(self._going_on(expected, settled)))
        yield from (f"the next run: {problem}" for problem in of_ending(again, (0,)))
        yield from (f"the next run: {problem}" for problem in litter(self.root))
        yield from (f"the next run: {p}" for p in expected.finished(snapshot(self.out)))

    def _settled(self):
        """The output as the next run will find it. That run has the real one to clear up."""
        copy = self.root.with_name("copy")
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.out, copy)
        for folder in copy, *copy.iterdir():
            clear_abandoned(folder)
        return snapshot(copy)

    def _going_on(self, expected, found):
        is_saved = any(found.get(n) not in (None, expected.old.get(n)) for n in _CHECKPOINTS)
        if self.scenario.resuming and is_saved:
            return self.scenario.resuming.split()
        return self._later(self.scenario.replacing is not None)

    def _later(self, replaces):
        return self.scenario.arguments(self.scenario.later, replaces)

    def _begin(self, replaces, trouble):
        self._reset(self._expected[replaces].old)
        return self._start(self._later(replaces), trouble)

    def _start(self, arguments, trouble=None):
        return Process(self.root, arguments, self.scenario.prepare, trouble or Trouble())

    def _ended(self, process):
        self.log.append(process.ending())
        return self.log[-1]

    def _undisturbed(self, arguments):
        ending = self._start(arguments).ending()
        assert ending.code == 0, ending.said
        return ending

    def _reset(self, files):
        self.log = []
        for folder in self.out, self.root / "tmp":
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
        for name in sorted(files, key=lambda name: name not in _CHECKPOINTS):  # as a run does
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            (self.out / name).write_bytes(files[name])

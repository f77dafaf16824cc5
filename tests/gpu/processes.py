"""The processes that do the work. This one never imports the package, which may not be built."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SITE = ROOT / "build/gpu/site"  # where `build` puts the package, if this Python lacks it
INSTALLED = find_spec("tilesplat") is not None
CORES = len(os.sched_getaffinity(0))
LIMIT_SECONDS = 570  # so that a kernel that hangs ends its part within ten minutes
ONE_THREAD = {"TILESPLAT_THREADS": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Ending:
    code: int
    output: str

    def show(self, lines=40):
        print(*self.output.splitlines()[-lines:], sep="\n", flush=True)


@dataclass(frozen=True)
class Session:
    logs: Path
    only: str
    emulator: bool
    bench_flags: list[str]

    @property
    def card(self):
        """Its name for `make_card`, which is also its tests' mark."""
        return "emulator" if self.emulator else "gpu"

    def python(self, log, *arguments, under=(), settings=None, folder=None, echo=False):
        """Runs Python to its end, as an argument of the command `under` if there is one."""
        path = [ROOT / "tests", *([] if INSTALLED else [SITE]), os.environ.get("PYTHONPATH")]
        environment = os.environ | (settings or {}) | {"PYTHONUNBUFFERED": "1"}
        environment["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, path)))
        process = subprocess.Popen(
            [*under, sys.executable, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=environment,
            text=True,
            errors="replace",
        )
        timer = threading.Timer(LIMIT_SECONDS, _kill_tree, [process.pid])
        timer.daemon = True
        timer.start()
        with process, (self.logs / f"{log}.log").open("w+", buffering=1) as file:
            for line in process.stdout:
                file.write(line)
                if echo:
                    print(line, end="", flush=True)
            code = process.wait()
            timer.cancel()
            file.seek(0)
            return Ending(code, file.read())


def _kill_tree(pid):
    import psutil

    print(f"Stopping a process that has run for {LIMIT_SECONDS} s", flush=True)
    for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)

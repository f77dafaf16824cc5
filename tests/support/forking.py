"""Processes that start without the seconds that importing torch takes.

They are forked from a server that has done the imports. Each is a real process, with its own
streams, signals and exit code; only the interpreter's start and its teardown are left out.
"""

import inspect
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, wait
from multiprocessing.util import get_temp_dir
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "tilesplat.codec.run.scene_run",
        "tilesplat.distributed.model",
        "tilesplat.viewer.studio.studio",
        "torch.fx.experimental.symbolic_shapes",  # which autograd imports on first use
        "pytest",
    ]
)
get_temp_dir()  # for its socket: later on, the temporary folder may be one that a command clears
_ASKING = threading.Lock()  # the server tells an exit code only once


class Forked(subprocess.Popen):
    """Forks `python -m MODULE` and the project's commands. Anything else starts as usual."""

    _process = None

    def _execute_child(self, *arguments):
        given = inspect.signature(super()._execute_child).bind(*arguments).arguments
        if not (program := _python_program([str(word) for word in given["args"]])):
            return super()._execute_child(*arguments)
        pipes = "p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite"
        ends = given["p2cread"], given["c2pwrite"], given["errwrite"]
        streams = [Connection(os.dup(n if end == -1 else end)) for n, end in enumerate(ends)]
        place = given["cwd"] or Path.cwd(), dict(given["env"] or os.environ)
        steps = [os.setsid if given["start_new_session"] else None, given["preexec_fn"]]
        self._process = CONTEXT.Process(
            target=_become, args=(*program, streams, *place, steps), daemon=True
        )
        with _ASKING:
            self._process.start()
        self.pid = self._process.pid
        for stream in streams:
            stream.close()
        return self._close_pipe_fds(*(given[name] for name in pipes))

    def poll(self):
        if not self._process:
            return super().poll()
        with _ASKING:
            self.returncode = self._process.exitcode
        return self.returncode

    def wait(self, timeout=None):
        if not self._process:
            return super().wait(timeout)
        if self.poll() is None and not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()


def _python_program(command):
    """How to run it, and its arguments."""
    path = Path(command[0])
    if command[0] == sys.executable and "-m" in command[1:3]:
        return runpy.run_module, command[command.index("-m") + 1 :]
    if path.parent == Path(sys.executable).parent and not path.name.startswith("python"):
        return runpy.run_path, command
    return None


def _become(run, argv, streams, folder, environment, steps):
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin, sys.stdout, sys.stderr = os.fdopen(0), os.fdopen(1, "w"), os.fdopen(2, "w", 1)
    sys.argv = argv
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for step in filter(None, steps):
        step()
    if signal.getsignal(signal.SIGINT) == signal.SIG_DFL:  # as the interpreter does at its start
        signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.modules.pop(argv[0], None)  # or runpy warns that it was imported
    run(argv[0], run_name="__main__")

"""What a case may use. Inputs are a few kilobytes, so these are very far beyond any need."""

import faulthandler
import re
import resource
import signal
from pathlib import Path

import numpy as np

MEMORY = 256 << 20  # bytes, over what the process has when it is ready
SECONDS = 15  # of CPU time, so that a busy or paused machine is no hang
_BLOCK = 16 << 20
_filling = []


def cap_memory(pid):
    """The cap is on writable mappings, from where they stand. ASan's terabytes are among them."""
    ceiling = resource.prlimit(pid, resource.RLIMIT_DATA)[1]
    resource.prlimit(pid, resource.RLIMIT_DATA, (_mapped(pid) + MEMORY, ceiling))


def fill_free_heap():
    """A forked process inherits its parent's freed memory, which the cap would not count."""
    before = _mapped("self")
    while _mapped("self") <= before:
        _filling.append(np.empty(_BLOCK, np.uint8))


def _mapped(pid):
    return 1024 * int(re.search(r"VmData:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1])


def start_clock():
    """When it runs out, the process says where it is, and dies of SIGPROF."""
    faulthandler.register(signal.SIGPROF, file=2, all_threads=False, chain=True)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)

"""compute-sanitizer's four tools, each on all the cases and on a planted fault that it must find.

Under the emulator, its own checks stand in for the tools.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .processes import CORES, ONE_THREAD

TOOLS = {
    "racecheck": [],  # the slowest goes first
    "initcheck": [],
    "memcheck": ["--padding", "256"],  # or a stray access could land in the next allocation
    "synccheck": [],
}
FOUND = 97  # the exit code of a process in which a tool found something
# cuda-bindings probes the driver with calls that fail, and those would count as errors.
_FLAGS = "--report-api-errors", "no", "--error-exitcode", str(FOUND), "--print-limit", "20"
# With torch's caching allocator, a tool sees one large allocation, most of it written before.
_SETTINGS = ONE_THREAD | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
_MAX_SHARES = 4  # of one tool's cases. A process takes longer to start than a dozen cases to run.


def sanitize(session):
    if session.emulator:
        commands = {"emulator": []}
    elif program := _find_program():
        commands = {tool: [program, "--tool", tool, *_FLAGS, *TOOLS[tool]] for tool in TOOLS}
    else:
        print("compute-sanitizer, of the CUDA toolkit, is neither on PATH nor in CUDA_HOME.")
        return False, {}
    shares = 1 if session.only else max(1, min(CORES // len(commands) - 1, _MAX_SHARES))

    def run(tool, log, module, *arguments):
        command = "-m", module, session.card, *map(str, arguments)
        return session.python(f"{tool}-{log}", *command, under=commands[tool], settings=_SETTINGS)

    with ThreadPoolExecutor(CORES) as pool:
        clean = {
            tool: [
                pool.submit(run, tool, share, "gpu.cases", session.only, share, shares)
                for share in range(shares)
            ]
            for tool in commands
        }
        planted = {
            tool: pool.submit(run, tool, "planted", "gpu.planted", tool) for tool in commands
        }
        verdicts = {
            tool: _verdict(tool, [share.result() for share in clean[tool]], planted[tool].result())
            for tool in commands
        }
    return all(verdict["passed"] for verdict in verdicts.values()), verdicts


def _find_program():
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)


def _verdict(tool, endings, planted):
    cases = sum(len(re.findall(r"^ran ", ending.output, re.MULTILINE)) for ending in endings)
    clean = not any(ending.code for ending in endings)
    caught = planted.code == FOUND
    for ending in [ending for ending in endings if ending.code] + [planted] * (not caught):
        ending.show()
    print(
        f"{tool}: {cases} cases, {'clean' if clean else 'NOT CLEAN'};"
        f" the planted fault was {'caught' if caught else 'MISSED'}",
        flush=True,
    )
    passed = clean and caught and cases > 0
    return {"passed": passed, "cases": cases, "clean": clean, "planted fault caught": caught}

"""Building, testing and benchmarking. Each part returns whether it passed, and some facts."""

import re
import shutil
import tempfile
import zipfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

from .processes import CORES, INSTALLED, ONE_THREAD, ROOT, SITE

MAX_TEST_PROCESSES = 12  # each takes half a gigabyte of the card
# Only these files are collected: the others take long to import, and need more packages.
_MAY_USE_A_CARD = re.compile(r"support\.cards|def \w+\([^)]*\bcard\b")
_BUILD_WHEEL = "import sys, scikit_build_core.build as b; b.build_wheel(sys.argv[1])"


def build(session):
    if not INSTALLED and not _build_package(session):
        return False, {}
    ending = session.python("kernels", "-m", "gpu.kernels", session.card, session.only, echo=True)
    return ending.code == 0, {}


def _build_package(session):
    """With the build tools that are installed. It leaves this Python's packages as they are."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"CMAKE_BUILD_PARALLEL_LEVEL": str(CORES)}
        ending = session.python("build", "-c", _BUILD_WHEEL, folder, settings=settings, folder=ROOT)
        if ending.code:
            ending.show()
            print("Building needs scikit-build-core, nanobind, CMake and a C++ compiler.")
            return False
        shutil.rmtree(SITE, ignore_errors=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            wheel.extractall(SITE)
    return True


def tests(session):
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    files = [path for path in files if _MAY_USE_A_CARD.search(path.read_text("utf-8"))]
    report = session.logs / "tests.xml"
    report.unlink(missing_ok=True)
    marks = "emulator and not gpu" if session.emulator else "gpu"
    flags = ["-m", marks, "-k", session.only, "-q", "--tb=short", "--durations=5"]
    if find_spec("xdist") and not session.only:
        flags += [f"--numprocesses={min(CORES, MAX_TEST_PROCESSES)}", "--dist=worksteal"]
    command = "-m", "pytest", *flags, f"--junitxml={report}", *files
    ending = session.python("tests", *command, settings=ONE_THREAD, folder=ROOT, echo=True)
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
    outcomes = {f"{case.get('classname')}.{case.get('name')}": _outcome(case) for case in cases}
    counts = Counter(outcomes.values())
    if not counts["passed"]:
        print("No test has passed.")
    others = {name: outcome for name, outcome in outcomes.items() if outcome != "passed"}
    return ending.code == 0 and counts["passed"] > 0, {"counts": counts, "not passed": others}


def _outcome(case):
    tags = {child.tag for child in case}
    return next((tag for tag in ("failure", "error", "skipped") if tag in tags), "passed")


def bench(session):
    figures = session.logs / "bench.json"
    figures.unlink(missing_ok=True)
    program = "gpu.emulated" if session.emulator else "tilesplat.scripts.cli"
    flags = [
        *session.bench_flags,
        "--json",
        figures,
        *["--only", session.only] * bool(session.only),
    ]
    return session.python("bench", "-m", program, "bench", "--gpu", *flags, echo=True).code == 0, {}

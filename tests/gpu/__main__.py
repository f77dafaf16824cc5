"""Builds, tests, sanitizes and benchmarks on a card. Needs Linux, and no network.

  python tests/gpu
  python tests/gpu tests sanitize --only median
  python tests/gpu bench -- --scene runs/garden --higs ../gsplat

  build     the package, unless this Python has it, and every kernel
  tests     every test that is marked `gpu`
  sanitize  compute-sanitizer's four tools, on every kernel family and on hard cases
  bench     `tilesplat bench --gpu`, with whatever follows --

Exits with 1 if any part fails.
"""

import argparse
import json
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from gpu import parts, sanitizing
from gpu.processes import ROOT, Session

PARTS = {
    "build": parts.build,
    "tests": parts.tests,
    "sanitize": sanitizing.sanitize,
    "bench": parts.bench,
}


def arguments():
    parser = argparse.ArgumentParser(
        "python tests/gpu", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}  [default: all]")
    add("--only", default="", metavar="WORD", help="the kernels, tests, cases and tables so named")
    add("--logs", type=Path, default=ROOT / "build/gpu/logs", metavar="FOLDER", help="and JSON")
    add("--emulator", action="store_true", help="in place of a card, and at small sizes")
    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    given = parser.parse_args(words[:end])
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    return given, words[end + 1 :]


def main():
    given, bench_flags = arguments()
    given.logs.mkdir(parents=True, exist_ok=True)
    session, summary = Session(given.logs.resolve(), given.only, given.emulator, bench_flags), {}
    for name in [name for name in PARTS if name in (given.parts or PARTS)]:
        start = time.monotonic()
        passed, facts = PARTS[name](session)
        seconds = round(time.monotonic() - start)
        print(f"{name}: {'ok' if passed else 'FAILED'}, in {seconds} s", flush=True)
        summary[name] = {"passed": passed, "seconds": seconds, **facts}
        (session.logs / "summary.json").write_text(json.dumps(summary, indent=2))
        if name == "build" and not passed:
            break
    return all(part["passed"] for part in summary.values())


sys.exit(not main())

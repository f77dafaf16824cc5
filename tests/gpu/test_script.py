import json
import subprocess
import sys
from pathlib import Path

from support.cards import NEEDS_EMULATOR

pytestmark = NEEDS_EMULATOR


def run(logs, *arguments):
    command = [sys.executable, Path(__file__).parent, "--emulator", "--logs", logs, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result, json.loads((logs / "summary.json").read_text())


def test_every_part_runs_to_its_end_under_the_emulator(tmp_path):
    result, summary = run(tmp_path, "--only", "median")
    assert result.returncode == 0, result.stdout + result.stderr
    assert list(summary) == ["build", "tests", "sanitize", "bench"]
    assert summary["tests"]["counts"]["passed"] > 0
    assert summary["sanitize"]["emulator"]["planted fault caught"]
    assert json.loads((tmp_path / "bench.json").read_text())["GPU median depth"]


def test_a_part_that_finds_nothing_to_run_fails(tmp_path):
    result, summary = run(tmp_path, "tests", "--only", "no_such_name")
    assert result.returncode == 1
    assert not summary["tests"]["passed"]

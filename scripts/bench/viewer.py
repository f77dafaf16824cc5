"""The studio as its user meets it: the real commands, and a client on the same machine."""

import json
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from ...codec.run.folder import RunFolder
from ...splat.datasets.demo import write_demo_capture
from ...splat.io.atomic import scratch_folder
from ...splat.train.checkpoint import read_checkpoint
from ..console.progress import say
from .generated_scene import write_generated
from .measuring import require_success, running
from .page_client import PageClient
from .results import Row, Tables
from .training import train

SIZES = (1280, 720), (1920, 1080)
DRAGS, DRAG_SECONDS = 5, 2.0
CAMERA_INTERVAL = 0.02  # as viser's page sends them
TURN_RATE = 0.6  # radians a second
ROUNDS = 2  # of training runs. The fastest counts: noise only ever adds time.
NO_VIEWER, *_ = WATCHERS = "no viewer", "no page", "idle", "moving", "stalled"
_SECONDS = "training (s)"  # of wall time, from the first step to the last
_SERVING = "--port=0", "--no-browser"


def viewer_tables(
    scene: Path | None, capture: Path | None, downscale: float, seconds: float
) -> Tables:
    with scratch_folder() as folder:
        yield "Viewing a scene", viewing_rows(scene or write_generated(folder))
        if capture is None:
            write_demo_capture(capture := folder / "demo")
        yield "Watching a run", watching_rows(capture, folder / "run", downscale, seconds)


def viewing_rows(scene: Path) -> list[Row]:
    say(f"Viewing {scene.name}")
    with running("view-scene", scene.absolute(), *_SERVING) as process:
        url = _url(process)
        return [_dragged(url, *size) for size in SIZES]


def watching_rows(capture: Path, output: Path, downscale: float, seconds: float) -> list[Row]:
    steps = train(capture, output, downscale, seconds)["steps"]
    flags = [capture.absolute(), "-o", output, "--overwrite", "--eval"]
    flags += [f"--downscale={downscale}", f"--steps={steps}"]
    runs: dict[str, list[Row]] = {watcher: [] for watcher in WATCHERS}
    for watcher in WATCHERS * ROUNDS:
        say(f"Training {steps} steps: {watcher}")
        runs[watcher].append(_watched(flags, output, watcher))
    rows = [min(tries, key=lambda row: row[_SECONDS]) for tries in runs.values()]
    return [row | {"slower (%)": 100 * (row[_SECONDS] / rows[0][_SECONDS] - 1)} for row in rows]


def _dragged(url: str, width: int, height: int) -> Row:
    moving, waits = [], []
    with PageClient(url, width, height) as page:

        def sharp_after(moment: float) -> float:
            arrivals = page.arrivals
            page.wait_for(lambda: arrivals and arrivals[-1].lossless and arrivals[-1].at > moment)
            return arrivals[-1].at - moment

        sharp_after(0)
        for _ in range(DRAGS):
            began = ended = time.perf_counter()
            while ended < began + DRAG_SECONDS:
                time.sleep(CAMERA_INTERVAL)
                page.turn(TURN_RATE * CAMERA_INTERVAL)
                ended = time.perf_counter()
            waits.append(sharp_after(ended))
            moving += [frame for frame in page.arrivals if began < frame.at <= began + DRAG_SECONDS]
    usual = sorted(moving, key=lambda frame: frame.width)[len(moving) // 2 :][:1]
    return {
        "page": f"{width}x{height}",
        "frames a second, moving": len(moving) / (DRAGS * DRAG_SECONDS),
        "their median size": "".join(f"{frame.width}x{frame.height}" for frame in usual),
        "until sharp (s)": median(waits),
        "at worst (s)": max(waits),
    }


def _watched(flags: Sequence[object], output: Path, watcher: str) -> Row:
    serving = () if watcher == NO_VIEWER else ("--viewer", *_SERVING)
    page, ended = None, threading.Event()
    with running("train-scene", *flags, *serving) as process, ExitStack() as stack:
        if watcher in ("idle", "moving", "stalled"):
            page = stack.enter_context(PageClient(_url(process), *SIZES[0]))
            mover = threading.Thread(target=_behave, args=(page, watcher, ended))
            mover.start()
            stack.callback(mover.join)
            stack.callback(ended.set)
        assert process.stderr
        said = [(time.perf_counter(), line) for line in process.stderr]
        require_success(process, "".join(line for _, line in said))
    first, *_, last = [moment for moment, line in said if line.startswith("Training")]
    in_steps = json.loads(RunFolder(output).metrics.read_bytes())["train_seconds"]
    in_steps -= read_checkpoint(RunFolder(output).checkpoint).state.setup_seconds
    return {
        "page": watcher,
        _SECONDS: last - first,
        "between steps (%)": 100 * max(0.0, 1 - in_steps / (last - first)),
        "frames a second": len(page.arrivals) / (last - first) if page else 0.0,
    }


def _behave(page: PageClient, watcher: str, ended: threading.Event) -> None:
    if watcher == "stalled":
        page.wait_for(lambda: page.arrivals)
        page.reading.clear()
    while watcher == "moving" and not ended.wait(CAMERA_INTERVAL):
        page.turn(TURN_RATE * CAMERA_INTERVAL)


def _url(process: subprocess.Popen[str]) -> str:
    assert process.stdout and process.stderr
    if not (line := process.stdout.readline()):
        require_success(process, process.stderr.read())
    return line.split()[-1]

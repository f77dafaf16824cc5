"""The studio as its user meets it: the real commands, and a client on the same machine."""

import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from typer import Exit

from ...codec import write_scene
from ...codec.run.folder import RunFolder
from ...splat.datasets.demo import write_demo_capture
from ...splat.train.checkpoint import read_checkpoint
from ..console.progress import say
from ..console.tables import Row
from .generated_scene import generated_scene
from .page_client import PageClient
from .training import train

GENERATED_COUNT = 500_000
SIZES = (1280, 720), (1920, 1080)
DRAGS, DRAG_SECONDS = 5, 2.0
CAMERA_INTERVAL = 0.02  # as viser's page sends them
TURN_RATE = 0.6  # radians a second
ROUNDS = 2  # of training runs. The fastest counts: noise only ever adds time.
NO_VIEWER, *_ = WATCHERS = "no viewer", "no page", "idle", "moving", "stalled"
_SERVING = "--port=0", "--no-browser"


@dataclass(frozen=True)
class _Run:
    seconds: float  # by the clock on the wall, from the first step to the last
    outside_steps: float  # of those
    frames: int


def viewer_tables(
    scene: Path | None, capture: Path | None, downscale: float, seconds: float
) -> Iterator[tuple[str, Sequence[Row]]]:
    with tempfile.TemporaryDirectory() as temporary:
        if scene is None:
            write_scene(scene := Path(temporary, "generated.ply"), generated_scene(GENERATED_COUNT))
        yield "Viewing a scene", viewing_rows(scene)
        if capture is None:
            write_demo_capture(capture := Path(temporary, "demo"))
        yield "Watching a run", watching_rows(capture, Path(temporary, "run"), downscale, seconds)


def viewing_rows(scene: Path) -> list[Row]:
    say(f"Viewing {scene.name}")
    with _command("view-scene", scene.absolute(), *_SERVING) as process:
        url = _url(process)
        return [_dragged(url, *size) for size in SIZES]


def watching_rows(capture: Path, output: Path, downscale: float, seconds: float) -> list[Row]:
    steps = train(capture, output, downscale, seconds)["steps"]
    flags = [capture.absolute(), "-o", output, "--overwrite", "--eval"]
    flags += [f"--downscale={downscale}", f"--steps={steps}"]
    runs: dict[str, list[_Run]] = {watcher: [] for watcher in WATCHERS}
    for watcher in WATCHERS * ROUNDS:
        say(f"Training {steps} steps: {watcher}")
        runs[watcher].append(_watched(flags, output, watcher))
    best = {watcher: min(tries, key=lambda run: run.seconds) for watcher, tries in runs.items()}
    return [
        {
            "page": watcher,
            "training (s)": run.seconds,
            "slower (%)": 100 * (run.seconds / best[NO_VIEWER].seconds - 1),
            "between steps (%)": 100 * run.outside_steps / run.seconds,
            "frames a second": run.frames / run.seconds,
        }
        for watcher, run in best.items()
    ]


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


def _watched(flags: Sequence[object], output: Path, watcher: str) -> _Run:
    serving = () if watcher == NO_VIEWER else ("--viewer", *_SERVING)
    page, ended = None, threading.Event()
    with _command("train-scene", *flags, *serving) as process, ExitStack() as stack:
        if watcher in ("idle", "moving", "stalled"):
            page = stack.enter_context(PageClient(_url(process), *SIZES[0]))
            mover = threading.Thread(target=_behave, args=(page, watcher, ended))
            mover.start()
            stack.callback(mover.join)
            stack.callback(ended.set)
        assert process.stderr
        said = [(time.perf_counter(), line) for line in process.stderr]
        if process.wait():
            say("".join(line for _, line in said).rstrip())
            raise Exit(1)
    first, *_, last = [moment for moment, line in said if line.startswith("Training")]
    in_steps = json.loads(RunFolder(output).metrics.read_text())["train_seconds"]
    in_steps -= read_checkpoint(RunFolder(output).checkpoint).state.setup_seconds
    return _Run(last - first, max(0.0, last - first - in_steps), len(page.arrivals) if page else 0)


def _behave(page: PageClient, watcher: str, ended: threading.Event) -> None:
    if watcher == "stalled":
        page.wait_for(lambda: page.arrivals)
        page.reading.clear()
    while watcher == "moving" and not ended.wait(CAMERA_INTERVAL):
        page.turn(TURN_RATE * CAMERA_INTERVAL)


@contextmanager
def _command(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", "tilesplat.scripts.cli", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            yield run
        finally:
            run.send_signal(signal.SIGTERM)
            run.wait()


def _url(process: subprocess.Popen[str]) -> str:
    assert process.stdout and process.stderr
    if line := process.stdout.readline():
        return line.split()[-1]
    say(process.stderr.read().rstrip())
    raise Exit(2 if process.wait() == 2 else 1)

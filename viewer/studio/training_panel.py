"""A live run's progress, plots and buttons."""

import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import viser

from ...splat.io.shell import command_line
from .curve import Curve
from .page import Caption, Page

if TYPE_CHECKING:
    from .live import LiveRun

LIGHT_SHARE = 0.008  # of the training time, for new pictures on pages at rest
REFRESH_SHARES = {"Light (1% of the time)": LIGHT_SHARE, "Frequent (10%)": 0.1}
INTERVAL = 1.0  # seconds between updates
PLOT_HEIGHT = 104
_LINEAR, _LOGARITHMIC = 1, 3  # uPlot's names for them


class TrainingPanel:
    def __init__(self, page: Page, run: "LiveRun") -> None:
        self._page, self._run = page, run
        self._updated_at, self._state = 0.0, ""
        self._plotted: dict[Curve, object] = {}
        gui = page.gui
        with gui.add_folder("Training"):
            self._bar = gui.add_progress_bar(0.0)
            self._progress = Caption(page)
            self._pause = gui.add_button("Pause")
            self._save = gui.add_button("Save now", hint="A checkpoint, and the scene as it is.")
            self._updates = gui.add_dropdown("Updates", list(REFRESH_SHARES))
            self._loss, self._loss_plot = Caption(page), _add_plot(page, "#f0703c", _LOGARITHMIC)
            self._score, self._score_plot = Caption(page), _add_plot(page, "#5ab4ff", _LINEAR)
        self._pause.on_click(self._toggle)  # at once, even if the pages' time is used up
        page.on_press(self._save, lambda: page.notify("Saved", str(run.save_now())))
        page.on_change(self._updates, self._set_share)

    @property
    def due_at(self) -> float:
        return self._updated_at + INTERVAL if self._state == self._run_state() else 0

    def update(self) -> None:
        run = self._run
        self._updated_at, self._state = time.monotonic(), self._run_state()
        self._pause.label = "Resume" if run.paused else "Pause"
        self._pause.disabled = self._save.disabled = run.ended
        self._updates.value = next(k for k, v in REFRESH_SHARES.items() if v == run.refresh_share)
        if not (progress := run.progress):
            return
        self._bar.value = round(100 * min(progress.done, 1.0), 1)
        left = str(timedelta(seconds=round(progress.seconds_left))).removeprefix("0:")
        state = f"Step {progress.step:,} · {self._state or left + ' left'}"
        afterwards = "To explore it: " + command_line(["view-scene", run.file.parent])
        self._progress.show(state, afterwards if run.ended and progress.done >= 1 else "")
        self._loss.show(f"Loss {progress.loss:.4f}")
        if run.scores.latest:
            kind = "held out" if run.scored_view.held_out else "trained on"
            self._score.show(f"PSNR {run.scores.latest[1]:.2f} dB, {run.scored_view.name} ({kind})")
        for curve, plot in (run.losses, self._loss_plot), (run.scores, self._score_plot):
            if self._plotted.get(curve) != curve.latest:
                steps, values = curve.arrays()
                self._plotted[curve], plot.data = curve.latest, (steps, values)
                plot.visible = len(steps) > 1  # one that starts with no width stays blank for good

    def _run_state(self) -> str:
        return "ended" if self._run.ended else "paused" if self._run.paused else ""

    def _toggle(self, _: object) -> None:
        self._run.paused = self._pause.label == "Pause"  # what this page offered

    def _set_share(self) -> None:
        self._run.refresh_share = REFRESH_SHARES.get(self._updates.value, LIGHT_SHARE)


def _add_plot(page: Page, color: str, scale: int) -> viser.GuiUplotHandle:
    bare = {"ticks": {"show": False}}
    look: dict[str, Any] = {
        "series": ({"label": "step"}, {"stroke": color, "width": 1.5}),
        "scales": {"x": {"time": False}, "y": {"distr": scale}},
        "axes": ({"size": 22, **bare}, {"size": 46, "space": 16, **bare}),
        "legend": {"show": False},
        "padding": (8, 16, 0, 0),
    }
    return page.gui.add_uplot(Curve().arrays(), height=PLOT_HEIGHT, visible=False, **look)

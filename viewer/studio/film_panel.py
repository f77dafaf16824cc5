"""Keyframes, the flight through them, and the file that `render-scene --path` films."""

import math
import time

import numpy as np
import viser

from ...splat.camera import Camera
from ...splat.io.shell import command_line
from ..camera_path import MAX_SECONDS, CameraPath, write_path
from .frustums import add_lines, frustum_edges
from .page import Caption, Page
from .saving import save
from .source import Source

PATH_COLOR = 120, 230, 150
MAX_KEYFRAMES = 500
TRACK_POINTS = 200
PLAY_INTERVAL = 1 / 30


class FilmPanel:
    def __init__(self, page: Page, source: Source) -> None:
        self._page, self._source = page, source
        self.due_at = math.inf
        self._keyframes: list[Camera] = []
        self._lines: viser.LineSegmentsHandle | None = None
        self._playing_since: float | None = None
        gui = page.gui
        with gui.add_folder("Film", expand_by_default=False):
            page.on_press(gui.add_button("Add keyframe"), self._add)
            self._remove_button = gui.add_button("Remove last keyframe")
            self._seconds = gui.add_number("Seconds", 8.0, min=0.1, max=MAX_SECONDS, step=0.5)
            self._loop = gui.add_checkbox("Loop", False)
            self._visible = gui.add_checkbox("Show path", True)
            self._moment = gui.add_slider("Preview (%)", 0.0, 100.0, 0.5, 0.0)
            self._play_button = gui.add_button("Play")
            self._save_button = gui.add_button("Save path")
            self._caption = Caption(page)
        page.on_press(self._remove_button, self._remove)
        page.on_press(self._play_button, self._play_or_stop)
        page.on_press(self._save_button, self._save)
        page.on_change(self._loop, self._redraw)
        page.on_change(self._visible, self._redraw)
        page.on_change(self._moment, self._scrub)
        self._redraw()

    def update(self) -> None:
        self.due_at = math.inf
        if self._playing_since is None:
            return
        path = self._path()
        share = (time.monotonic() - self._playing_since) / path.seconds
        share = share % 1 if path.loop else min(share, 1)
        self._moment.value = round(200 * share) / 2
        self._fly(share)
        if share < 1:
            self.due_at = time.monotonic() + PLAY_INTERVAL
        else:
            self._stop()

    def _path(self) -> CameraPath:
        seconds = min(MAX_SECONDS, max(0.1, self._seconds.value))
        return CameraPath(tuple(self._keyframes), seconds, self._loop.value)

    def _add(self) -> None:
        if len(self._keyframes) < MAX_KEYFRAMES:
            self._keyframes.append(self._page.camera)
        self._redraw()

    def _remove(self) -> None:
        del self._keyframes[-1:]
        self._stop()

    def _fly(self, share: float) -> None:
        self._page.fly_to(self._path().at(np.array([share]))[0])

    def _scrub(self) -> None:
        if self._playing_since is not None:
            self._stop()
        if self._keyframes:
            self._fly(min(max(self._moment.value / 100, 0), 1))

    def _play_or_stop(self) -> None:
        if self._playing_since is not None or not self._keyframes:
            self._stop()
            return
        self._playing_since = self.due_at = time.monotonic()
        self._redraw()

    def _stop(self) -> None:
        self._playing_since = None
        self._redraw()

    def _redraw(self) -> None:
        count, playing = len(self._keyframes), self._playing_since is not None
        self._remove_button.disabled = self._save_button.disabled = count < 1
        self._play_button.disabled = self._moment.disabled = count < 2
        self._play_button.label = "Stop" if playing else "Play"
        self._caption.show(f"Keyframes: {count}")
        if self._lines:
            self._lines.remove()
            self._lines = None
        if count and self._visible.value and not playing:
            flown = self._path().at(np.linspace(0, 1, TRACK_POINTS))
            track = np.array([camera.position for camera in flown])
            frustums = frustum_edges(self._keyframes, self._source.framing.radius)
            edges = [np.stack([track[:-1], track[1:]], axis=1), frustums.reshape(-1, 2, 3)]
            self._lines = add_lines(self._page, "/path", np.concatenate(edges), PATH_COLOR)

    def _save(self) -> None:
        if not self._keyframes:
            return
        source, path = self._source, self._path()
        origin = source.renderer.scene.origin
        file = save(self._page, source.file, "path.json", lambda to: write_path(to, path, origin))
        command = "render-scene", source.file, "--path", file or "PATH.json", "-o", "film.mp4"
        self._caption.show(f"Keyframes: {len(path.keyframes)}", command_line(command))

"""What is drawn for one page, and when: quick frames while it changes, then a sharp one."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from torch import Tensor

from ...splat.camera import Camera
from ...splat.errors import InputError
from ...splat.mesh.renderer import MeshRenderer
from ...splat.rendering.renderer import Renderer
from ..pictures import jpeg, png
from .adaptive import worth_drawing
from .crop_panel import CropPanel
from .film_panel import FilmPanel
from .mesh_panel import MeshPanel
from .messages import Clicked
from .page import Caption, Page
from .photos_panel import PhotosPanel
from .source import Source
from .view_panel import ViewPanel

REST_SECONDS = 0.15  # without a change, before the sharp frame
MOVING_FRAME_SECONDS = 1 / 30  # to draw; encoding and sending come on top
BUSY_FRAME_SECONDS = 1 / 120  # a live run spares little time, which goes further in small frames
MOVING_QUALITY, BUSY_QUALITY = 80, 95  # JPEG
MOST_SHARED_PIXELS = 1920 * 1080  # workers that run out of memory on a frame end their run
STATUS_INTERVAL = 0.25
HELP = (
    "Drag to orbit, right-drag to pan, scroll to approach.",
    "Fly with W A S D, sink and rise with Q and E.",
    "Double-click a spot to orbit around it.",
)


class Session:
    def __init__(self, page: Page, source: Source, mesh: MeshRenderer | None = None) -> None:
        self.page, self._source = page, source
        self._drawn_for = -math.inf  # the page's `changed_at`
        self._sharp = False
        self._faults: set[type] = set()
        self._status_at = 0.0
        self._status = Caption(page)
        own_panels = source.panels(page)
        self._view = ViewPanel(page, source, self._screenshot)
        self._mesh = mesh and MeshPanel(page, mesh)
        self._photos = PhotosPanel(page, source)
        self._crop = CropPanel(page, source)
        self._panels = [*own_panels, FilmPanel(page, source)]
        Caption(page, *HELP)
        page.click_listeners.append(self._focus)
        page.start()

    @property
    def due_at(self) -> float:
        if not self.page.ready:
            return math.inf
        return min(
            self._frame_due_at(self.page.changed_at), *(panel.due_at for panel in self._panels)
        )

    @property
    def settled(self) -> bool:
        """Whether the page shows a sharp frame of the source as it is."""
        return self._sharp and self.page.caught_up

    def refresh(self) -> None:
        self._sharp = False

    def work(self) -> None:
        """Does whatever is due, and draws at most one frame."""
        changed_at = self.page.changed_at  # first: what changes from here on gets another frame
        for action in self.page.take_actions():
            self._surviving(action)
        for panel in self._panels:
            if panel.due_at <= time.monotonic():
                self._surviving(panel.update)
        if self._frame_due_at(changed_at) <= time.monotonic():
            self._sharp = changed_at == self._drawn_for
            self._drawn_for = changed_at
            self._surviving(self._send_frame)

    def _frame_due_at(self, changed_at: float) -> float:
        if changed_at != self._drawn_for:
            return 0
        return math.inf if self._sharp else self._drawn_for + REST_SECONDS

    def _send_frame(self) -> None:
        page, sharp, busy = self.page, self._sharp, self._source.busy
        camera = page.camera
        size = camera.width, camera.height
        width, height = size if sharp else page.resolution.size(*size)
        began = time.perf_counter()
        pixels = self._picture(width, height)
        seconds = time.perf_counter() - began
        if sharp:
            page.resolution.drew_full(width * height, seconds)
        else:
            target = BUSY_FRAME_SECONDS if busy else MOVING_FRAME_SECONDS
            page.resolution.drew_moving(width * height, seconds, target)
        lossless = sharp and not busy
        encoded = (
            png(pixels) if lossless else jpeg(pixels, BUSY_QUALITY if sharp else MOVING_QUALITY)
        )
        if sharp or time.monotonic() > self._status_at + STATUS_INTERVAL:
            self._status_at = time.monotonic()
            frame = f"{pixels.shape[1]}x{pixels.shape[0]} in {seconds * 1e3:.0f} ms"
            self._status.show(f"{self._crop.describe_count()} Gaussians · {frame}")
        page.show(encoded, lossless=lossless, moving=not sharp)

    def _picture(self, width: int, height: int) -> np.ndarray:
        camera, few = self.page.camera, None
        if not self._source.renderer.local and width * height > MOST_SHARED_PIXELS:
            smaller = camera.within(MOST_SHARED_PIXELS)
            width, height = smaller.width, smaller.height
        # Which Gaussians are left out goes by their order, so a video would flicker.
        if width < camera.width and not (self._view.counts_gaussians or self._source.playing):
            few = worth_drawing(self._source.renderer, camera.resized(width, height))
        with self._renderer(few) as renderer:
            if (index := self._photos.visited(camera)) is None:
                return self._drawn(renderer, camera, width, height)
            inset = self._photos.inset(index, camera.width, camera.height)
            inset_width = max(1, round(inset.width * width / camera.width))
            inset_height = max(1, round(inset.height * height / camera.height))
            drawn = self._drawn(renderer, inset, inset_width, inset_height)
        return self._photos.compared(index, drawn, self._view.background, width, height)

    def _drawn(self, renderer: Renderer, camera: Camera, width: int, height: int) -> np.ndarray:
        pixels = self._view.picture(renderer, camera, width, height)
        return self._mesh.over(pixels, camera, self._view.background) if self._mesh else pixels

    @contextmanager
    def _renderer(self, chosen: Tensor | None = None) -> Iterator[Renderer]:
        """Yields the source's renderer, which all pages share, set to show what is both chosen and
        in the crop."""
        renderer, kept = self._source.renderer, self._crop.kept()
        if kept is not None:
            chosen = kept if chosen is None else chosen & kept
        renderer.show_only(chosen)
        try:
            yield renderer
        finally:
            renderer.show_only(None)

    def _screenshot(self) -> None:
        camera = self.page.camera
        name = f"{self._source.file.stem}-{time.strftime('%Y%m%d-%H%M%S')}.png"
        self.page.download(name, png(self._picture(camera.width, camera.height)))

    def _focus(self, click: Clicked) -> None:
        if click.double:
            with self._renderer() as renderer:
                self._view.focus(renderer, click.x, click.y)

    def _surviving(self, work: Callable[[], object]) -> None:
        """Runs a page's request, and reports any failure to that page. Nothing that one page asks
        for may end the studio, or the run that it shows."""
        try:
            work()
        except (InputError, OSError) as error:
            self.page.notify("That did not work", str(error), failure=True)
        except Exception as error:
            if type(error) not in self._faults:  # it may come again with every frame
                self._faults.add(type(error))
                self.page.notify("That did not work", repr(error), failure=True)
                warnings.warn(f"The viewer failed a request: {error!r:.200}", stacklevel=2)

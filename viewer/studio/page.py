"""One open page: its camera, the frames on their way to it, and what its user has asked for."""

import html
import json
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import viser
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from viser import _messages

from ...splat.camera import Camera
from ...splat.rendering.framing import Framing, centred_camera, field_of_view, look_at
from .adaptive import AdaptiveResolution
from .messages import Clicked, FrameShown, Pressed

SUBJECT_RADIUS = 2.5  # the keys fly two units a second

FRAMES_IN_FLIGHT = 2  # one on its way while the next is drawn
MAX_ACTIONS = 32  # waiting at once
MAX_PIXELS = 3840 * 2160
NOTICE_SECONDS = 12

Action = Callable[[], object]


class WorldTransform:
    """Maps the scene to viser's world, where the subject is at zero, upright along +z, and always
    of one size. viser's speeds, clipping planes and handles are fixed, so they suit any scene."""

    def __init__(self, framing: Framing) -> None:
        _, down, forward = look_at(np.zeros(3), framing.up, -framing.home.rotation[2]).rotation
        self._rotation = np.array([np.cross(down, forward), down, forward])  # scene to world
        self._centre = framing.centre
        self.scale = SUBJECT_RADIUS / framing.radius

    def points(self, in_scene: ArrayLike) -> np.ndarray:
        return self.directions(np.subtract(np.asarray(in_scene), self._centre)) * self.scale

    def directions(self, in_scene: ArrayLike) -> np.ndarray:
        return np.asarray(in_scene) @ self._rotation.T

    def scene_point(self, in_world: ArrayLike) -> np.ndarray:
        return np.asarray(in_world) @ self._rotation / self.scale + self._centre

    def scene_pose(self, wxyz: ArrayLike, position: ArrayLike) -> np.ndarray:
        """Returns the matrix [4, 4] from the scene to the frame of an object in viser's world."""
        to_world = Rotation.from_quat(np.roll(np.asarray(wxyz), -1)).as_matrix()
        pose = np.eye(4)
        pose[:3, :3] = to_world.T @ self._rotation
        pose[:3, 3] = -pose[:3, :3] @ self.scene_point(position)
        return pose


@dataclass(frozen=True)
class Viewpoint:
    """A camera as the page reports it, in viser's world coordinates."""

    wxyz: tuple[float, ...]
    position: tuple[float, ...]
    fov: float
    width: int
    height: int

    @staticmethod
    def of(camera: viser.CameraHandle) -> "Viewpoint":
        size = camera.image_width, camera.image_height
        return Viewpoint(tuple(camera.wxyz), tuple(camera.position), camera.fov, *size)


class Page:
    """A connection to one page. viser's event loop creates it. Later events are only queued, and
    call `wake`, so that the drawing thread handles them."""

    def __init__(self, client: viser.ClientHandle, framing: Framing, wake: Action) -> None:
        self.gui, self.scene = client.gui, client.scene
        self.framing, self.world = framing, WorldTransform(framing)
        self.resolution = AdaptiveResolution()
        self.changed_at = time.monotonic()  # when the picture last became wrong
        self.closed = False
        self.click_listeners: list[Callable[[Clicked], object]] = []
        self.flight_listeners: list[Callable[[Camera], object]] = []
        self._client, self._connection, self._wake = client, client._websock_connection, wake
        self._viewpoint = Viewpoint.of(client.camera)
        self._actions: list[Action] = []
        self._lock = threading.Lock()
        self._sent, self._shown = 0, -FRAMES_IN_FLIGHT  # the page opens with a receipt for 0
        self._moving_since: dict[int, float] = {}
        client.camera.on_update(self._on_camera)
        self._connection.register_handler(FrameShown, self._on_receipt)
        self._connection.register_handler(Clicked, self._on_click)

    @property
    def ready(self) -> bool:
        """Whether the page keeps up with its frames. Nothing is drawn or done for a page that does
        not."""
        return self._sent - self._shown < FRAMES_IN_FLIGHT

    @property
    def caught_up(self) -> bool:
        return self._shown == self._sent

    @property
    def camera(self) -> Camera:
        """The page's camera in the scene's coordinates, at the size of the canvas."""
        view = self._viewpoint
        shrink = max(1, math.sqrt(view.width * view.height / MAX_PIXELS))
        width, height = (max(1, round(side / shrink)) for side in (view.width, view.height))
        pose = self.world.scene_pose(view.wxyz, view.position)
        return centred_camera(pose, view.fov, width, height)

    def holding_messages(self) -> AbstractContextManager[None]:
        """Sends nothing until the block ends. Add controls inside it: a change that the page made
        to a control before its handlers were attached would be lost."""
        return self._client.atomic()

    def start(self) -> None:
        self._send(_messages.RunJavascriptMessage("tilesplat.start()"))

    def show(self, encoded: bytes, *, lossless: bool, moving: bool) -> None:
        self._sent += 1
        if moving:
            self._moving_since[self._sent] = time.monotonic()
        self._send(
            _messages.RunJavascriptMessage(f"tilesplat.expect({self._sent})"),
            _messages.BackgroundImageMessage("png" if lossless else "jpeg", encoded, None),
        )

    def fly_to(self, camera: Camera, pivot: np.ndarray | None = None) -> None:
        """Moves the page's camera. It stays level, so any roll is lost."""
        pivot = pivot_of(camera, self.framing) if pivot is None else pivot
        self._send(
            _messages.SetCameraUpDirectionMessage(_triple(self.world.directions(self.framing.up))),
            _messages.SetCameraPositionMessage(_triple(self.world.points(camera.position))),
            _messages.SetCameraLookAtMessage(_triple(self.world.points(pivot))),
            _messages.SetCameraFovMessage(field_of_view(camera)),
        )
        for listener in self.flight_listeners:
            listener(camera)

    def zoom_to(self, angle: float) -> None:
        self._send(_messages.SetCameraFovMessage(angle))

    def notify(self, title: str, body: str, *, failure: bool = False) -> None:
        look: dict[str, Any] = {"color": "red" if failure else None}
        self._client.add_notification(title, plain(body), auto_close_seconds=NOTICE_SECONDS, **look)

    def download(self, name: str, content: bytes) -> None:
        self._client.send_file_download(plain(name), content, save_immediately=True)

    def on_press(self, button: viser.GuiButtonHandle, action: Action) -> None:
        button.on_click(lambda _: self._ask(action, again=True))

    def on_change(self, control: Any, action: Action = lambda: None) -> None:
        """Draws again when the user changes a control or a handle, after calling `action`."""
        control.on_update(lambda event: event.client and self._ask(action, again=False))

    def on_keys(self, actions: Mapping[str, Action]) -> None:
        """Binds actions to keys, by their characters in lower case. Typing in a field runs none."""

        def pressed(_: int, message: Pressed) -> None:
            if action := actions.get(message.key):
                self._ask(action, again=True)

        self._connection.register_handler(Pressed, pressed)
        self._send(_messages.RunJavascriptMessage(f"tilesplat.keys = {json.dumps(list(actions))}"))

    def changed(self) -> None:
        """Marks the page's picture as out of date."""
        self.changed_at = max(time.monotonic(), math.nextafter(self.changed_at, math.inf))
        self._wake()

    def take_actions(self) -> list[Action]:
        with self._lock:
            actions, self._actions = self._actions, []
        return actions

    def _ask(self, action: Action, again: bool) -> None:
        with self._lock:
            if len(self._actions) < MAX_ACTIONS and (again or action not in self._actions):
                self._actions.append(action)
        self.changed()

    def _send(self, *messages: _messages.Message) -> None:
        with self._client.atomic():
            for message in messages:
                self._connection.queue_message(message)
        self._client.flush()

    async def _on_camera(self, camera: viser.CameraHandle) -> None:
        if (viewpoint := Viewpoint.of(camera)) != self._viewpoint:
            self._viewpoint = viewpoint
            self.changed()

    def _on_receipt(self, _: int, receipt: FrameShown) -> None:
        shown = min(receipt.number, self._sent)
        for number in range(self._shown + 1, shown + 1):
            if (since := self._moving_since.pop(number, None)) is not None:
                self.resolution.delivered(time.monotonic() - since)
        self._shown = max(self._shown, shown)
        self._wake()

    def _on_click(self, _: int, click: Clicked) -> None:
        self._ask(lambda: [listener(click) for listener in self.click_listeners], again=True)


class Caption:
    """Lines of text in a panel. This is the only way that a name gets into markup."""

    def __init__(self, page: Page, *lines: str) -> None:
        self._handle, self._lines = page.gui.add_html(""), ()
        self.show(*lines)

    def show(self, *lines: str) -> None:
        if lines != self._lines:
            self._lines = lines
            text = "<br>".join(html.escape(plain(line)) for line in lines if line)
            style = "padding: 0 0.75em 0.6em; font-size: 0.8em; overflow-wrap: anywhere"
            self._handle.content = text and f'<div style="{style}">{text}</div>'


def pivot_of(camera: Camera, framing: Framing) -> np.ndarray:
    """Returns the point straight ahead that is as far as the subject."""
    ahead = camera.rotation[2]
    distance = max(float((framing.centre - camera.position) @ ahead), framing.radius / 4)
    return camera.position + distance * ahead


def plain(text: str) -> str:
    """Returns valid Unicode, which a message must be and a file's name need not be."""
    return text.encode(errors="replace").decode()


def _triple(vector: np.ndarray) -> tuple[float, float, float]:
    x, y, z = vector.tolist()
    return x, y, z

"""The studio's page without a browser: it speaks the same messages, and decodes each frame."""

import io
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
import zstandard
from PIL import Image
from scipy.spatial.transform import Rotation
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from ...splat.rendering.framing import look_at
from ...viewer.studio.server import PROTOCOL

PATIENCE = 120.0  # seconds
_CAMERA_FIELDS = {  # of the messages that set the camera: where each goes, and what it is called
    "SetCameraPositionMessage": ("position", "position"),
    "SetCameraLookAtMessage": ("look_at", "look_at"),
    "SetCameraUpDirectionMessage": ("up_direction", "position"),
    "SetCameraFovMessage": ("fov", "fov"),
}

Found = TypeVar("Found")


@dataclass(frozen=True)
class Arrival:
    at: float  # by time.perf_counter, once decoded
    lossless: bool
    width: int
    height: int


class PageClient:
    def __init__(self, url: str, width: int, height: int) -> None:
        self.arrivals: list[Arrival] = []
        self.picture: Image.Image | None = None
        self.reading = threading.Event()  # clear it to stall, as a frozen tab or a dead link does
        self.reading.set()
        self._size = {"image_width": width, "image_height": height}
        self._view: dict[str, Any] = {"position": [3, 3, 3], "look_at": [0, 0, 0], "fov": 1.0}
        self._view["up_direction"] = [0, 0, 1]
        self._expected = 0
        self._news = threading.Condition()
        options: dict[str, Any] = {"subprotocols": [PROTOCOL], "max_size": None, "proxy": None}
        self.socket = connect(url.replace("http", "ws", 1), ping_interval=None, **options)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.reading.set()
        self.socket.close()
        self._reader.join()

    def send(self, kind: str, **fields: object) -> None:
        with suppress(ConnectionClosed):
            self.socket.send(msgspec.msgpack.encode({"type": kind, **fields}))

    def turn(self, angle: float) -> None:
        """Orbits by that many radians."""
        view = self._view
        turned = Rotation.from_rotvec(angle * np.array(view["up_direction"], float))
        offset = turned.apply(np.subtract(view["position"], view["look_at"]))
        view["position"] = (offset + view["look_at"]).tolist()
        self._send_camera()

    def wait_for(self, condition: Callable[[], Found]) -> Found:
        with self._news:
            if not (found := self._news.wait_for(condition, PATIENCE)):
                raise TimeoutError("the viewer did not answer")
        return found

    def handle(self, message: dict[str, Any]) -> None:
        kind = message["type"]
        if kind in _CAMERA_FIELDS:
            ours, theirs = _CAMERA_FIELDS[kind]
            self._view[ours] = message[theirs]
            if ours == "fov" and not message["initial"]:  # the last of its group
                self._send_camera()
        elif kind == "ReplayDoneMessage":
            self._send_camera()
        elif kind == "RunJavascriptMessage":
            if number := re.search(r"[0-9]+", message["source"]):
                self._expected = int(number[0])
            else:
                self.send("FrameShown", number=0)
        elif kind == "BackgroundImageMessage" and message["rgb_data"]:
            self.picture = picture = Image.open(io.BytesIO(message["rgb_data"]))
            picture.load()
            lossless = message["format"] == "png"
            self.arrivals.append(Arrival(time.perf_counter(), lossless, *picture.size))
            self.send("FrameShown", number=self._expected)

    def _send_camera(self) -> None:
        view = dict(self._view)
        camera = look_at(view["position"], view["look_at"], view["up_direction"])
        wxyz = np.roll(Rotation.from_matrix(camera.rotation.T).as_quat(), 1).tolist()
        self.send("ViewerCameraMessage", wxyz=wxyz, near=0.01, far=1e3, **view, **self._size)

    def _read(self) -> None:
        with suppress(ConnectionClosed):
            for packet in self.socket:
                self.reading.wait()
                assert isinstance(packet, bytes)
                packed = packet[16 : 16 + int.from_bytes(packet[8:16], "little")]
                with self._news:
                    for message in msgspec.msgpack.decode(zstandard.decompress(packed))["messages"]:
                        self.handle(message)
                    self._news.notify_all()

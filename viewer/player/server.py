"""Serves a fixed set of files from memory. No request ever reaches the file system."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import PurePosixPath
from socketserver import ThreadingTCPServer
from typing import Any

from ..access import PROTECTIVE_HEADERS, Door, RefusalError
from .site import INDEX

_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
}
_PIECE = 1 << 16  # bytes: the timeout is for each write, and a slow link must not meet it
_POLL_SECONDS = 0.05  # for being shut down


def media_type(name: str) -> str:
    return _TYPES.get(PurePosixPath(name).suffix, "application/octet-stream")


@contextmanager
def serving(files: Mapping[str, bytes], door: Door) -> Iterator[None]:
    with _Server(files, door) as server:
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, files: Mapping[str, bytes], door: Door) -> None:
        super().__init__(door.socket.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.door, self.files = door.socket, door, files


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 60  # seconds that a silent visitor keeps a thread
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        server = self.server
        assert isinstance(server, _Server)
        try:
            name = server.door.admit(self.path, self.headers.items()) or INDEX
        except RefusalError as refusal:
            return self._refuse(refusal.status, str(refusal))
        if self.path.partition("?")[0] + "/" == server.door.prefix:  # relative links need the slash
            return self._reply(HTTPStatus.FOUND, b"", {"Location": server.door.prefix})
        if name not in server.files:
            return self._refuse(HTTPStatus.NOT_FOUND, "There is no such file here.")
        return self._reply(HTTPStatus.OK, server.files[name], {"Content-Type": media_type(name)})

    def do_HEAD(self) -> None:
        self.do_GET()

    def handle(self) -> None:
        with suppress(OSError):  # the visitor left
            super().handle()

    def end_headers(self) -> None:
        # The next scene may be served at this same address.
        for name, value in {**PROTECTIVE_HEADERS, "Cache-Control": "no-store"}.items():
            self.send_header(name, value)
        super().end_headers()

    def version_string(self) -> str:
        return "tilesplat"

    def log_message(self, format: str, *args: Any) -> None:
        """Silent, since a request's line holds the token."""

    def _refuse(self, status: HTTPStatus, text: str) -> None:
        headers = {"Content-Type": "text/plain; charset=utf-8", "Connection": "close"}
        self._reply(status, f"{text}\n".encode(), headers)

    def _reply(self, status: HTTPStatus, body: bytes, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            for start in range(0, len(body), _PIECE):
                self.wfile.write(body[start : start + _PIECE])

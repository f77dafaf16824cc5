# pyright: reportPrivateImportUsage=false
"""The watchdogs' own connections, from rank 0 to each other rank. They carry lines of JSON.

They work while torch's groups are stuck. The operating system closes them when a rank dies, and
its keepalive probes find a machine that has gone, however busy the ranks' Python is.
"""

import json
import os
import secrets
import selectors
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil
import torch.distributed as dist

LOOPBACK = "127.0.0.1"
CLOSED, UNREACHABLE = "closed", "unreachable"  # the last message from a connection
# A machine is given up after a minute without an answer. Each system has some of these.
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPALIVE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}
_KEEPALIVE["TCP_USER_TIMEOUT"] = 60_000  # milliseconds, for when data is under way
_GREETING_SECONDS = 10.0  # something else may connect, and say nothing
_KEY = "watchdog"


class Peers:
    def __init__(self, sockets: dict[int, socket.socket]) -> None:
        """`sockets` are by the rank at the other end."""
        self._sockets, self._unread = sockets, dict.fromkeys(sockets, b"")
        self._selector = selectors.DefaultSelector()
        for rank, connection in sockets.items():
            connection.setblocking(False)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name, value in _KEEPALIVE.items():
                with suppress(AttributeError, OSError):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            self._selector.register(connection, selectors.EVENT_READ, rank)

    @property
    def descriptors(self) -> list[int]:
        return [connection.fileno() for connection in self._sockets.values()]

    def send(self, *message: Any, is_last: bool = False) -> None:
        """Sends to all, and never waits."""
        for connection in self._sockets.values():
            with suppress(OSError):  # `receive` reports a broken connection
                connection.sendall(f"{json.dumps(message)}\n".encode())
                if is_last:
                    connection.shutdown(socket.SHUT_WR)

    def receive(self) -> Iterator[tuple[int, list[Any]]]:
        """Yields the messages that have arrived, each after its sender's rank."""
        for key, _ in self._selector.select(0) if self._selector.get_map() else ():
            rank, data, ending = key.data, b"", CLOSED
            try:
                data = self._sockets[rank].recv(1 << 20)
            except BlockingIOError:
                continue
            except OSError as error:
                ending = CLOSED if isinstance(error, ConnectionError) else UNREACHABLE
            *lines, self._unread[rank] = (self._unread[rank] + data).split(b"\n")
            for line in lines:
                with suppress(ValueError):  # its sender was killed half-way
                    yield rank, json.loads(line)
            if not data:
                self._selector.unregister(key.fileobj)
                yield rank, [ending]

    def close(self) -> None:
        self._selector.close()


@contextmanager
def connected(rank: int, size: int, store: "dist.Store", timeout: float) -> Iterator[Peers]:
    """Every rank calls this. Rank 0 listens only until the others have connected."""
    sockets = {}
    with ExitStack() as stack:
        if rank:
            host, port, token = json.loads(store.get(_KEY))
            sockets[0] = stack.enter_context(socket.create_connection((host, port), timeout))
            sockets[0].sendall(f"{token}{rank:8}".encode())
        else:
            with _listen() as listener:
                token = secrets.token_hex(8)
                store.set(_KEY, json.dumps([*listener.getsockname()[:2], token]))
                listener.settimeout(timeout)
                while len(sockets) < size - 1:
                    connection = stack.enter_context(listener.accept()[0])
                    if other := _rank_of(connection, token):
                        sockets[other] = connection
        peers = Peers(sockets)
        stack.callback(peers.close)
        yield peers


def _rank_of(connection: socket.socket, token: str) -> int | None:
    connection.settimeout(_GREETING_SECONDS)
    with suppress(OSError, ValueError), connection.makefile("rb", buffering=0) as stream:
        greeting = b""
        while (missing := len(token) + 8 - len(greeting)) and (more := stream.read(missing)):
            greeting += more
        if greeting.startswith(token.encode()):
            return int(greeting[len(token) :])
    return None


def _listen() -> socket.socket:
    """Listens where gloo does, since the other ranks are known to reach that."""
    if interface := os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]:
        found = psutil.net_if_addrs().get(interface, [])
        places = [(entry.family, entry.address) for entry in found]
    else:
        try:
            found = socket.getaddrinfo(socket.gethostname(), None, type=socket.SOCK_STREAM)
        except OSError:
            found = []
        places = [(family, address[0]) for family, *_, address in found]
    for family, host in places:
        if family in (socket.AF_INET, socket.AF_INET6):
            with suppress(OSError):
                return socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
    return socket.create_server((LOOPBACK, 0), backlog=socket.SOMAXCONN)

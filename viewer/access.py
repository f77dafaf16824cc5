"""The access rules. Every server listens on an `AccessPolicy`, and asks it about each request."""

import errno
import getpass
import ipaddress
import re
import secrets
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from http import HTTPStatus

from ..splat.errors import InputError, argument

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 7007
PORTS_TRIED = 20  # in a row, so that the number stays easy to guess; then any free one

# For every response. No other page may frame ours, embed our files, or learn the token.
PROTECTIVE_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")


class RefusalError(Exception):
    """A request is refused. The text is sent as the response."""

    status = HTTPStatus.FORBIDDEN


@dataclass(frozen=True)
class Address:
    """Where to listen, as the user asked."""

    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT  # 0 for any

    def resolve(self) -> tuple[socket.AddressFamily, str]:
        """Raises InputError unless this machine can listen there. Nothing is left listening."""
        if not (isinstance(self.port, int) and 0 <= self.port <= 65535):
            remedy = "Give 1 to 65535, or 0 for any."
            raise InputError(argument("port"), f"{self.port!r} is no port.", remedy)
        remedy = "Give an address of this machine, or 0.0.0.0 for all of them."
        if not isinstance(self.host, str):
            raise InputError(argument("host"), f"{self.host!r} is not text.", remedy)
        try:
            found = socket.getaddrinfo(self.host.strip("[]"), 0, type=socket.SOCK_STREAM)
            family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            with socket.socket(family) as trial:
                trial.bind(address)
        except (OSError, UnicodeError) as error:
            cause = f"cannot listen on {self.host!r}: {getattr(error, 'strerror', None) or error}."
            raise InputError(argument("host"), cause, remedy) from error
        return family, str(address[0])


class AccessPolicy:
    """A listening socket, and the rules for its requests. The server closes the socket."""

    def __init__(self, address: Address) -> None:
        family, ip = address.resolve()
        self._asked, self._ip = address, ipaddress.ip_address(ip)
        self.socket = _listen(family, ip, address.port)
        self.port: int = self.socket.getsockname()[1]
        # In the path, because cookies go to every port of a host, and relative links keep a path.
        # Loopback needs it too: every account on the machine can connect there.
        self.prefix = f"/{secrets.token_urlsafe(18)}/"
        self._names = {"localhost", address.host.lower()}
        if not self._ip.is_loopback:
            machine = socket.gethostname().lower()
            short = machine.partition(".")[0]
            self._names |= {machine, short, f"{short}.local"}

    @property
    def url(self) -> str:
        """The address for a browser on this machine."""
        return f"http://{self._near_host()}:{self.port}{self.prefix}"

    def admit(self, target: str, headers: Iterable[tuple[str, str]]) -> str:
        """Returns the request's path below the prefix, still quoted, or raises RefusalError."""
        lowered = [(name.lower(), value.lower()) for name, value in headers]
        hosts = [value for name, value in lowered if name == "host"]
        # Any port will do, since a tunnel has its own. A foreign name means DNS rebinding.
        if len(hosts) != 1 or not self._is_ours(hosts[0]):
            raise RefusalError("This viewer does not answer to that name. Use the printed address.")
        own_origins = f"http://{hosts[0]}", f"https://{hosts[0]}"
        if any(name == "origin" and value not in own_origins for name, value in lowered):
            raise RefusalError("Pages from elsewhere may not use this viewer.")
        path = target.partition("?")[0]
        given = (path + "/")[: len(self.prefix)]
        if not secrets.compare_digest(given.encode(errors="replace"), self.prefix.encode()):
            raise RefusalError("The token is missing or wrong. Use the whole printed address.")
        return path[len(self.prefix) :]

    def directions(self) -> list[str]:
        """Returns the lines to show after the URL."""
        lines, machine = [], socket.gethostname()
        if self._asked.port not in (0, self.port):
            lines.append(f"Port {self._asked.port} is taken, so this is port {self.port}.")
        if self._ip.is_loopback:
            forward = f"{self.port}:{self._near_host()}:{self.port}"
            lines.append(f"From another machine: ssh -N -L {forward} {_user_at()}{machine}")
            return lines
        if self._ip.is_unspecified:
            lines.append(f"From another machine: http://{machine}:{self.port}{self.prefix}")
        return [*lines, "Whoever has this address gets in, and the traffic is not encrypted."]

    def _near_host(self) -> str:
        if self._ip.version == 6:
            return "[::1]" if self._ip.is_unspecified else f"[{self._ip}]"
        return DEFAULT_HOST if self._ip.is_unspecified else str(self._ip)

    def _is_ours(self, host: str) -> bool:
        if not (match := _HOST_HEADER.fullmatch(host)):
            return False
        name = match[1] or match[2]
        try:  # beyond loopback, any number will do: a router or a container may stand between
            return ipaddress.ip_address(name).is_loopback or not self._ip.is_loopback
        except ValueError:
            return name in self._names


def _listen(family: socket.AddressFamily, ip: str, first: int) -> socket.socket:
    both = ip == "::" and socket.has_dualstack_ipv6()
    for port in range(first, min(first + PORTS_TRIED, 65536)) if first else ():
        try:
            return socket.create_server((ip, port), family=family, dualstack_ipv6=both)
        except OSError as error:
            if error.errno == errno.EACCES and port < 1024:
                cause = f"only an administrator may listen on port {port}."
                raise InputError(argument("port"), cause, "Give a port from 1024 up.") from error
    return socket.create_server((ip, 0), family=family, dualstack_ipv6=both)


def _user_at() -> str:
    try:
        return getpass.getuser() + "@"
    except (KeyError, OSError):  # a container's user may have no name
        return ""

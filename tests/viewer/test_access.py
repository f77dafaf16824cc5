"""The rules alone, and then on a real studio. Every connection is to a port of the test's own."""

import errno
import http.client
import socket
from contextlib import contextmanager

import pytest
import viser
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tilesplat.splat import InputError
from tilesplat.viewer.access import AccessPolicy, Address, RefusalError
from tilesplat.viewer.studio.server import PROTOCOL

from support.studio import Visitor, serving, source_of

FOREIGN_HOSTS = [
    "elsewhere.example",
    "localhost.elsewhere.example:7007",
    "127.0.0.1.elsewhere.example",
    "elsewhere.example@127.0.0.1",
    "",
]
FOREIGN_ORIGINS = ["http://elsewhere.example", "http://127.0.0.1:1", "null"]


@contextmanager
def access_at(host="127.0.0.1", port=0):
    access = AccessPolicy(Address(host, port))
    with access.socket:
        yield access


def admits(access, target=None, host="127.0.0.1:7007", *more):
    try:
        access.admit(target or access.prefix, [("Host", host), *more])
    except RefusalError:
        return False
    return True


def get(access, target=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", access.port)
    connection.request("GET", target or access.prefix, headers=headers)
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


def handshake(access, target=None, host=None, origin=None):
    """The status of a request for a websocket."""
    with socket.create_connection(("127.0.0.1", access.port)) as ours:
        url = f"ws://{host or f'127.0.0.1:{access.port}'}{target or access.prefix}"
        try:
            with connect(url, sock=ours, origin=origin, subprotocols=[PROTOCOL]):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code


@pytest.fixture(scope="module")
def local(finished_run):
    with serving(source_of(finished_run)) as access:
        yield access


def test_loopback_needs_a_token_and_takes_any_forwarded_port():
    with access_at() as access:
        assert access.url == f"http://127.0.0.1:{access.port}{access.prefix}"
        assert len(access.prefix) > 20 and not admits(access, "/")
        assert all(admits(access, None, h) for h in ["LocalHost:9", "127.0.0.1", "[::1]:8000"])
        assert not any(admits(access, None, host) for host in [*FOREIGN_HOSTS, "192.0.2.1"])
        assert not admits(access, None, "localhost", ("Host", "elsewhere.example"))
        assert f"ssh -N -L {access.port}:127.0.0.1:{access.port} " in access.directions()[0]


def test_elsewhere_each_access_has_its_own_token_and_files_lie_below_it():
    with access_at("0.0.0.0") as access, access_at("0.0.0.0") as other:
        assert len(access.prefix) > 20 and access.url.endswith(access.prefix)
        assert access.admit(f"{access.prefix}a/b.js?c", [("host", "192.0.2.1:80")]) == "a/b.js"
        assert admits(access, access.prefix, socket.gethostname())
        wrong = [
            "/",
            other.prefix,
            access.prefix[:-2],
            access.prefix[:-1] + "x",
            "/?" + access.prefix,
            "/é",
        ]
        assert not any(admits(access, target) for target in wrong)
        assert not any(admits(access, access.prefix, host) for host in FOREIGN_HOSTS)


def test_ipv6_loopback_is_written_in_brackets():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with access_at("[::1]") as access:
        assert access.url == f"http://[::1]:{access.port}{access.prefix}"
        assert f"{access.port}:[::1]:{access.port}" in access.directions()[0]


def test_a_taken_port_gives_way_to_a_free_one_and_says_so():
    with access_at() as first, access_at(port=first.port) as second:
        assert second.port != first.port
        assert f"Port {first.port} is taken" in second.directions()[0]


def test_an_address_that_cannot_be_used_is_refused(monkeypatch):
    def bind(*_):
        raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")

    with pytest.raises(InputError, match=r"^port"):
        Address(port=70000).resolve()
    monkeypatch.setattr(socket.socket, "bind", bind)
    with pytest.raises(InputError, match=r"^host.*Cannot assign"):
        Address().resolve()


def test_the_printed_address_opens_and_no_other_page_may_frame_it(local):
    response = get(local)
    assert (response.status, response.getheader("X-Frame-Options")) == (200, "DENY")
    assert b"window.tilesplat" in response.body
    assert handshake(local, origin=f"http://127.0.0.1:{local.port}") == 101


def test_foreign_host_names_are_refused(local):
    assert {get(local, Host=host).status for host in FOREIGN_HOSTS} == {403}
    rebound = f"elsewhere.example:{local.port}"
    assert handshake(local, host=rebound, origin=f"http://{rebound}") == 403


def test_pages_of_another_origin_are_refused(local):
    assert {handshake(local, origin=origin) for origin in FOREIGN_ORIGINS} == {403}
    assert {get(local, Origin=origin).status for origin in FOREIGN_ORIGINS} == {403}


def test_the_page_is_never_served_with_a_query_that_would_steer_it(local):
    response = get(local, f"{local.prefix}?websocket=ws://elsewhere.example")
    assert (response.status, response.getheader("Location")) == (303, local.prefix)


def test_no_file_can_be_asked_for(local, finished_run):
    targets = ["/scene.ply", f"{finished_run}/scene.ply", "/../scene.ply", "/index.html"]
    assert {get(local, local.prefix + target[1:]).status for target in targets} == {404}


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_both_the_page_and_its_data_need_the_token(finished_run, host):
    with serving(source_of(finished_run), host) as access:
        refusal = get(access, "/")
        assert (refusal.status, handshake(access, "/")) == (403, 403)
        assert access.prefix.strip("/") not in f"{refusal.body} {refusal.headers}"
        assert get(access, access.prefix).status == 200
        with Visitor(access.url.rstrip("/")) as page:  # as viser's page writes it
            assert page.sharp().any()


def test_the_share_tunnel_cannot_be_started(finished_run, monkeypatch):
    asked = []
    monkeypatch.setattr(viser.ViserServer, "request_share_url", lambda *_: asked.append(True))
    with serving(source_of(finished_run)) as access, Visitor(access.url) as page:
        before = page.sharp()
        page.send("ShareUrlRequest")
        page.turn(0.5)
        page.changed_from(before)
    assert not asked

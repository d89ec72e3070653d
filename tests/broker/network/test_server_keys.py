import socket

import pytest

from broker.errors import BadInput
from broker.network.server_keys import ServerKeys
from broker.network.ticket import Ticket


@pytest.fixture(autouse=True)
def debian_resolver(monkeypatch):
    """Resolve every name to loopback, as Debian does for a machine's host name."""
    result = socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.1.1", 0)
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: [result])
    monkeypatch.setattr("socket.gethostname", lambda: "head.invalid")


@pytest.mark.parametrize(
    ("bind", "advertise", "endpoint", "is_local", "remedy"),
    [
        ("127.0.1.1:5", None, "127.0.1.1:5", True, ""),
        ("localhost:5", None, "localhost:5", True, ""),
        ("[::1]:5", None, "[::1]:5", True, ""),
        ("*:5", None, "head.invalid:5", False, ""),
        ("[::]:5", None, "head.invalid:5", False, ""),
        ("0.0.0.0:5", "localhost", "localhost:5", True, ""),
        ("[::]:5", "2001:db8::1", "[2001:db8::1]:5", False, ""),
        ("[::]:5", "[2001:db8::1]", "[2001:db8::1]:5", False, ""),
        ("a.invalid:5", None, "a.invalid:5", True, "--bind 0.0.0.0:5 --advertise a.invalid"),
        ("127.0.0.1:5", "a.invalid", "a.invalid:5", True, "--bind 0.0.0.0:5 --advertise a.invalid"),
        ("0.0.0.0:5", "::1", "[::1]:5", True, "--bind '[::]:5' --advertise ::1"),
    ],
)
def test_bind_and_advertise_determine_the_ticket_and_who_can_use_it(
    tmp_path, bind, advertise, endpoint, is_local, remedy
):
    keys = ServerKeys.generate().replace_address(bind, advertise)
    keys.create_ticket().write(tmp_path / "ticket.json")
    assert Ticket.read(tmp_path / "ticket.json").endpoint == f"tcp://{endpoint}"
    assert keys.is_local() == is_local
    assert keys.find_address_conflict().partition("; give ")[2] == remedy


@pytest.mark.parametrize("bind", ["::1:5555", "[::1]", "[head]:5", "[::g]:5", "[::1]:65536", ":5"])
def test_malformed_bind_address_is_refused(bind):
    with pytest.raises(BadInput, match="write HOST:PORT"):
        ServerKeys.generate().replace_address(bind, None)

"""The world server's secret keys and address. Stored, they keep a ticket valid after a restart."""

import re
import shlex
import socket
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq

from broker.errors import BadInput
from broker.filesystem.storage import load_document, save_document
from broker.network.addresses import (
    ALL_INTERFACES,
    ALL_IPV4_INTERFACES,
    format_address,
    is_ipv6,
    is_loopback,
    is_wildcard,
    parse_address,
    parse_host,
    resolve_bind_host,
)
from broker.network.ticket import Ticket


class ServerKeys(NamedTuple):
    world_key: str  # secret CURVE keys, in Z85
    actor_key: str
    host: str = "127.0.0.1"
    port: int = 0
    advertise: str = ""

    @classmethod
    def generate(cls) -> ServerKeys:
        return cls(zmq.curve_keypair()[1].decode(), zmq.curve_keypair()[1].decode())

    def replace_address(self, bind: str | None, advertise: str | None) -> ServerKeys:
        """Return a copy with the values of `--bind` and `--advertise`, where they are not None."""
        keys = self
        if bind is not None:
            if not (address := parse_address(re.sub(r"^\*", ALL_IPV4_INTERFACES, bind))):
                raise BadInput(f"--bind {bind}: write HOST:PORT, as in 0.0.0.0:5555 or [::]:5555")
            keys = keys._replace(host=address[0], port=address[1])
        if advertise is not None:
            if not (host := parse_host(advertise)):
                raise BadInput(f"--advertise {advertise}: give a host name or an IP address alone")
            keys = keys._replace(advertise=host)
        return keys

    def get_advertised_host(self) -> str:
        return self.advertise or (socket.gethostname() if is_wildcard(self.host) else self.host)

    def is_local(self) -> bool:
        """Return whether the ticket can work only on this host."""
        return is_loopback(self._resolve_host()) or is_loopback(self.get_advertised_host())

    def find_address_conflict(self) -> str:
        """Return why other hosts cannot connect to the address in the ticket, or "".

        Debian, for one, resolves a machine's host name to a loopback address.
        """
        bound, advertised = self._resolve_host(), self.get_advertised_host()
        if is_loopback(bound) and not is_loopback(advertised):
            problem = f"the world listens on the loopback address {bound}"
        elif is_ipv6(advertised) and not is_ipv6(bound):
            problem = f"the world listens on the IPv4 address {bound}"
        else:
            return ""
        wildcard = ALL_INTERFACES if is_ipv6(advertised) or is_ipv6(bound) else ALL_IPV4_INTERFACES
        options = ["--bind", format_address(wildcard, self.port), "--advertise", advertised]
        return f"{problem}, and its ticket names {advertised}; give {shlex.join(options)}"

    def _resolve_host(self) -> str:
        with suppress(OSError, UnicodeError):  # WorldSocket reports the error when it binds
            return resolve_bind_host(self.host)
        return self.host

    def create_ticket(self) -> Ticket:
        endpoint = f"tcp://{format_address(self.get_advertised_host(), self.port)}"
        public_keys = (zmq.curve_public(key.encode()).decode() for key in self[:2])
        return Ticket._make((endpoint, *public_keys, self.actor_key))

    def save(self, path: Path) -> None:
        save_document(path, "door", self, mode=0o600)

    @classmethod
    def load(cls, path: Path) -> ServerKeys:
        return cls._make(load_document(path, "door"))

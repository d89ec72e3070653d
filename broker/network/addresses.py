"""Hosts and ports as users write them: names, IPv4 addresses and IPv6 addresses."""

import re
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

ALL_IPV4_INTERFACES = "0.0.0.0"
ALL_INTERFACES = "::"  # IPv6 and IPv4
_MAX_PORT = 65535


def parse_host(text: str) -> str | None:
    """Return the name or address in `text`, without an IPv6 address's brackets, or None."""
    if re.fullmatch(r"[\w.-]{1,253}", text):
        return text
    host = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    return host if is_ipv6(host) and re.fullmatch(r"[\w.:%-]+", host) else None


def parse_address(text: str) -> tuple[str, int] | None:
    """Return the host and port of HOST:PORT or [IPV6]:PORT, or None if `text` is neither."""
    match = re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", text)
    if match and (host := parse_host(match[1])) and int(match[2]) <= _MAX_PORT:
        return host, int(match[2])
    return None


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if is_ipv6(host) else f"{host}:{port}"


def resolve_bind_host(host: str) -> str:
    """Return the IP address on which to listen for `host`: IPv4, if a name has both kinds.

    Raises OSError or UnicodeError if `host` does not resolve.
    """
    if _parse_ip(host):
        return host
    results = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    *_, socket_address = min(results, key=lambda result: result[0] != socket.AF_INET)
    return str(socket_address[0])


def is_ipv6(host: str) -> bool:
    return isinstance(_parse_ip(host), IPv6Address)


def is_wildcard(host: str) -> bool:
    return bool((address := _parse_ip(host)) and address.is_unspecified)


def is_loopback(host: str) -> bool:
    """Return whether `host` means loopback on every machine. No name is resolved."""
    return host == "localhost" or bool((address := _parse_ip(host)) and address.is_loopback)


def _parse_ip(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None

"""The ticket: a connection file with the world's address and the keys that authenticate actors."""

import json
import struct
from pathlib import Path
from typing import NamedTuple

from zmq.utils import z85

from broker.errors import BadInput, check_format
from broker.filesystem.storage import replace_atomically
from broker.network.addresses import parse_address
from broker.version import PROTOCOL, TICKET_FORMAT

_MAX_BYTES = 2**16


class Ticket(NamedTuple):
    endpoint: str
    server_key: str  # the world's public CURVE key, in Z85
    public_key: str  # the pair that all of this world's actors share
    secret_key: str

    def get_address(self) -> tuple[str, int]:
        """Return the host and port of `endpoint`."""
        address = parse_address(self.endpoint.removeprefix("tcp://"))
        assert address, self.endpoint
        return address

    def write(self, path: Path) -> None:
        content = {"format": TICKET_FORMAT, "protocol": PROTOCOL, **self._asdict()}
        with replace_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_text(json.dumps(content, indent=2) + "\n")

    @classmethod
    def read(cls, path: Path) -> Ticket:
        try:
            with path.open("rb") as file:
                content = json.loads(file.read(_MAX_BYTES))
            version, protocol = content["format"], content["protocol"]
        except OSError as error:
            raise BadInput(f"cannot read the ticket {path}: {error.strerror}") from None
        except ValueError, TypeError, KeyError, RecursionError:
            raise BadInput(f"{path} is not a Memefield ticket") from None
        check_format(version, path, TICKET_FORMAT)
        if protocol != PROTOCOL:
            raise BadInput(
                f"{path} is for protocol {protocol!r}, and this actor speaks protocol {PROTOCOL}"
            )
        for field in cls._fields:
            value = content.get(field)
            is_valid = _is_endpoint if field == "endpoint" else _is_key
            if not (isinstance(value, str) and is_valid(value)):
                raise BadInput(f"the ticket {path} has a damaged {field}; copy it again")
        return cls._make(content[field] for field in cls._fields)


def _is_endpoint(text: str) -> bool:
    return text.startswith("tcp://") and bool(parse_address(text.removeprefix("tcp://")))


def _is_key(text: str) -> bool:
    try:
        return len(z85.decode(text)) == 32
    except ValueError, KeyError, struct.error:
        return False

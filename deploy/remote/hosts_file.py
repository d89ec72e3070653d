"""The schema of the hosts file, which assigns seats to ssh hosts."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from broker.errors import BadInput, format_suggestion
from world.config.scenario import Settings
from world.games import get_role

NonEmptyText = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class RemoteHost(Settings):
    ssh: NonEmptyText
    """The destination, as ssh takes it: node1, or user@node1."""
    seats: list[str] = Field(min_length=1)
    """Seats, or roles for all their seats that are not named elsewhere."""
    python: NonEmptyText = "python3"
    """The host's Python that has Memefield. A relative path starts in the home directory."""
    options: list[NonEmptyText] = Field(default=[])
    """Additional arguments for ssh."""


class Hosts(Settings):
    format: int = 1
    bind: NonEmptyText | None = None
    """HOST:PORT for the world, which runs here. The default is any port on all interfaces."""
    advertise: NonEmptyText | None = None
    """The name or IP address by which the other hosts reach this one."""
    hosts: list[RemoteHost] = Field(min_length=1)

    def assign_seats(self, seats: Sequence[str], source: object) -> dict[str, RemoteHost]:
        """Return the host of each of `seats` that has one. `source` names the file in errors."""
        valid_names, hosts_by_name = {*seats, *map(get_role, seats)}, {}
        for host in self.hosts:
            for name in host.seats:
                if name not in valid_names:
                    hint = format_suggestion(name, valid_names)
                    raise BadInput(f"{source}: {name!r} is not a seat or a role of this run{hint}")
                if name in hosts_by_name:
                    raise BadInput(f"{source}: {name} is assigned twice; expected it once")
                hosts_by_name[name] = host
        return {
            seat: seat_host
            for seat in seats
            if (seat_host := hosts_by_name.get(seat) or hosts_by_name.get(get_role(seat)))
        }

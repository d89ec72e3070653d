"""Validates the hellos of actors, and assigns their seats."""

from typing import Any

from broker.errors import Malformed, replace_unprintable
from broker.message import Frame
from broker.network.sockets import Peer
from broker.process.event_logging import log
from broker.version import RELEASE
from world.config.plan import Plan
from world.games import get_role
from world.scenarios.seating import find_seating_conflict
from world.user_code.bindings import Signature
from world.user_code.requirements import get_agent_names, get_required_names


class SeatTaken(Malformed):
    """Another actor holds the seat, or has exited without the loss being detected yet."""


class SeatRegistry:
    def __init__(self, plan: Plan) -> None:
        self.peers: dict[str, Peer] = {}
        self.seats_by_peer: dict[Peer, str] = {}
        self.actors: dict[str, dict[str, Any]] = {}  # by seat, the details in its hello
        self.launch_ids: dict[str, str] = {}  # by seat, the launcher's id of its process
        self.accepts_pieces: dict[str, bool] = {}
        self.custom_seats: list[str] | None = None  # once set, no seat may change agent type
        self._plan = plan
        self._seats = plan.seats
        self._agent_names = get_agent_names(plan)

    def list_empty_seats(self) -> list[str]:
        return [seat for seat in self._seats if seat not in self.peers]

    def assign_seat(self, peer: Peer, hello: Frame) -> str:
        """Assign `peer` the seat or role that `hello` requests. Raise Malformed if it cannot."""
        match hello:
            case Frame(cue="hello", body={"seat": str(requested), **details}):
                release, is_custom = (
                    details.get("release", RELEASE),
                    bool(details.get("custom", True)),
                )
            case _:
                raise Malformed("did not begin with a hello that names a seat")
        if release != RELEASE:
            raise Malformed(
                f"runs Memefield {sanitize_line(release)}, and the world runs {RELEASE}"
            )
        matching_seats = [seat for seat in self._seats if requested in (seat, get_role(seat))]
        if not matching_seats:
            raise Malformed(f"asked for {requested[:40]!r}; seats are {', '.join(self._seats)}")
        free_seats = [seat for seat in matching_seats if seat not in self.peers]
        if not free_seats:
            raise SeatTaken(f"asked for {requested}, which is taken")
        reported_code = details.get("code")
        code = None
        if isinstance(reported_code, dict):
            code = {name: _parse_signature(signature) for name, signature in reported_code.items()}
        # Prefer a seat without a conflict, and among those one that has a named agent.
        seat = min(
            free_seats,
            key=lambda s: (
                bool(self._find_conflict(s, is_custom, code)),
                s not in self._agent_names,
            ),
        )
        if conflict := self._find_conflict(seat, is_custom, code):
            raise Malformed(conflict)
        pid = details.get("pid")
        self.peers[seat], self.seats_by_peer[peer] = peer, seat
        self.actors[seat] = actor = {
            "host": sanitize_line(details.get("host")),
            "pid": pid if isinstance(pid, int) else 0,
            "custom": is_custom or seat in self._agent_names,
        }
        self.launch_ids[seat] = sanitize_line(details.get("launch"))
        self.accepts_pieces[seat] = details.get("pieces") is True
        log.info("seated", seat=seat, **actor)
        if code and (used_names := get_required_names(self._plan, seat) & code.keys()):
            actor["code"] = {name: code[name] for name in sorted(used_names)}
        if is_custom and details.get("agent"):
            actor["agent"] = _parse_signature(details["agent"])
        if details.get("file_usage") is True:
            actor["file_usage"] = True
        return seat

    def _find_conflict(self, seat: str, is_custom: bool, code: dict[str, Signature] | None) -> str:
        """Return why an actor cannot take `seat`, or "" if it can.

        `code` is the actor's signatures by name, or None for a program other than Memefield's.
        """
        agent, custom_seats = self._agent_names.get(seat), self.custom_seats
        required_names = get_required_names(self._plan, seat) - {agent if is_custom else None}
        reports_code = code is not None or not is_custom
        if reports_code and (missing_names := sorted(required_names.difference(code or ()))):
            name = missing_names[0]
            hint = ", or give the same --agent" if name == agent else ""
            return f"cannot take {seat} with {name} unbound; add --code {name}=SPEC{hint}"
        if custom_seats is not None and (is_custom or bool(agent)) != (seat in custom_seats):
            previous_agent = (
                "a built-in agent" if is_custom else "a custom agent: give the same --agent"
            )
            return f"cannot take over {seat}, which was played by {previous_agent}"
        if is_custom and not agent and custom_seats is None:
            # The scenario would name each unnamed agent for its seat.
            unnamed_seats = [other for other in self.peers if self.actors[other]["custom"]]
            names = {name: name for name in (*unnamed_seats, seat)} | self._agent_names
            if conflict := find_seating_conflict(self._plan, names):
                option = f"--set agents.{get_role(seat)}=NAME"
                return f"cannot take {seat}: {conflict}. One agent for a role needs {option}"
        return ""

    def release_seat(self, seat: str) -> Peer:
        del self.seats_by_peer[self.peers[seat]]
        return self.peers.pop(seat)


def _parse_signature(value: object) -> Signature:
    table = value if isinstance(value, dict) else {}
    return {key: sanitize_line(table.get(key)) for key in ("object", "digest")}


def sanitize_line(text: object, max_length: int = 255) -> str:
    """Return untrusted `text` as one printable line, or "" if it is not a string."""
    return replace_unprintable(text[:max_length]) if isinstance(text, str) else ""

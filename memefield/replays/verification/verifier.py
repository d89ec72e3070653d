"""Verifies a log by simulating its run from the header and comparing every tick's journal.

The world and the built-in agents are simulated, and so is user code that the caller passes. The
messages of other seats, and missed deadlines under a paced clock, are read from the log. While the
journals are byte-identical, every actor has received exactly the logged messages, so the first
differing message identifies the actor that diverged.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import msgpack

from agents.runtime.session import ActorSession
from broker.errors import BadInput, SeatFault
from broker.message import WORLD, Frame, Message
from broker.message_log.reader import Tick
from broker.message_log.writer import SIZE_LIMIT
from broker.routing.ledger import SENT, Ledger
from memefield.replays.log.recording import Recording, Source
from memefield.replays.verification.journal_diff import (
    Difference,
    compare_journals,
    flatten_journal,
)
from world.config.plan import Plan
from world.simulation.clock import (
    FIRST_EVALUATION_ROUND,
    MISSED,
    NOTE,
    OVERDUE,
    SKIPPED,
    Clock,
    Replies,
    Round,
)
from world.user_code.bindings import Code, CodeOption, bind_code
from world.user_code.requirements import (
    check_bindings_used,
    get_all_required_names,
    get_required_names,
    load_bindings,
    rebind_world,
    select_required_code,
)


class Verdict(NamedTuple):
    difference: Difference | None  # the first one
    status: str  # the run's, or "incomplete" if the log stops early
    ticks: int  # the number that match the log
    lanes: int
    simulated: list[str]  # seats that were simulated
    trusted: list[str]  # seats whose messages were read from the log; "world" is first if present
    format: int  # of the log

    @property
    def agrees(self) -> bool:
        return self.difference is None

    def __str__(self) -> str:
        if self.difference:
            text = f"First difference: {self.difference}"
            if self.format < 3 and self.difference.actor in self.simulated:
                text += (
                    "\nAn earlier release wrote this log, and agents have changed between "
                    "releases. Add --world-only to take their messages from the log."
                )
            return text
        lanes = f"{self.lanes} {'lanes' if self.lanes > 1 else 'lane'}"
        simulated = self.simulated if WORLD in self.trusted else ["the world", *self.simulated]
        trusted = ["the world" if name == WORLD else name for name in self.trusted]
        lines = [
            f"All agree: {self.ticks:,} ticks in {lanes}.",
            f"Simulated again: {', '.join(simulated) or 'nothing'}.",
        ]
        if trusted:
            lines.append(f"Taken from the log: {', '.join(trusted)}.")
        if self.status == "incomplete":
            lines.append("The log is incomplete: this is its valid prefix.")
        elif self.status == SIZE_LIMIT:
            lines.append("The log reached its size limit here, and the run played on.")
        elif self.status != "complete":
            lines.append(f"The run is incomplete: it ended as {self.status}.")
        return "\n".join(lines)


def verify_log(
    path: Source, *, world_only: bool = False, code: CodeOption = None, world: Any = None
) -> Verdict:
    """Verify the log of a run directory, or a log file.

    `code` and `world` bind the run's names. The messages of a seat whose code is not passed are
    read from the log, as are those of an external environment that is not available. `world_only`
    reads every seat's messages from the log. Raise BadInput if the file is not a log, or is
    damaged.
    """
    recording = Recording(path)
    plan = recording.plan
    bindings, seats_without_code = bind_logged_code(plan, code, world)
    trusted = list(plan.seats) if world_only else seats_without_code
    resimulation = Resimulation(recording, trusted, bindings)
    if plan.get_logged_messages:
        if world_only:
            raise BadInput("--world-only needs the world's code; give --world, or its package")
        trusted.insert(0, WORLD)
    resimulation.clock.router.ledger = _NullLedger(0)
    difference = resimulation.find_first_difference()
    tick_count = max(difference.tick if difference else resimulation.clock.tick, 0)
    log, lane_count = recording.log, len(plan.lanes)
    return Verdict(
        difference,
        log.status,
        tick_count,
        lane_count,
        [*resimulation.sessions],
        trusted,
        log.format,
    )


def bind_logged_code(plan: Plan, code: CodeOption, world: Any = None) -> tuple[Code, list[str]]:
    """Return the bindings of `plan`'s names, and the seats that they do not suffice to simulate."""
    bindings = bind_code(code)
    rebind_world(plan, bindings, world)
    check_bindings_used(bindings, get_all_required_names(plan))
    loadable = {name for name, binding in bindings.items() if not binding.is_command}
    return bindings, [seat for seat in plan.seats if get_required_names(plan, seat) - loadable]


class _NullLedger(Ledger):
    """Records nothing. The ledger is a function of the journal, so it would verify nothing more."""

    def count_messages(self, event: str, messages: Iterable[Message]) -> None:
        pass


class Resimulation:
    """Simulates a logged run again. The replies of the `trusted` seats are read from the log."""

    def __init__(
        self, recording: Recording, trusted: Sequence[str], code: Code | None = None
    ) -> None:
        plan, code = recording.plan, code or {}
        self._tick: Tick
        if any(scenario.lacks_world(code) for scenario in plan.scenarios):
            plan.get_logged_messages = self._read_world_messages
        else:
            plan.code = load_bindings(select_required_code(plan, WORLD, code))
        self.clock = Clock(plan, recording.log.format)
        self.sessions = {
            seat: self._create_session(seat, load_bindings(select_required_code(plan, seat, code)))
            for seat in plan.seats
            if seat not in trusted
        }
        self._log = recording.log
        self._overdue_replies: dict[str, Frame | str] = {}  # each simulated seat's last late reply
        self._needs_log = bool(trusted) or plan.clock.deadline_ms > 0
        for seat, session in self.sessions.items():
            session.answer_control("welcome", plan.build_welcome(seat, recording.minds))

    def _create_session(self, seat: str, code: Mapping[str, Any]) -> ActorSession:
        return ActorSession(None, code)

    def find_first_difference(
        self, after_tick: Callable[[], object] = lambda: None
    ) -> Difference | None:
        """Simulate until the first difference from the log and return it, or None.

        `after_tick` is called after every tick that matches.
        """
        clock, end_record = self.clock, self._log.end or {}
        is_complete = end_record.get("status") == "complete"
        for tick in self._log.iter_ticks():
            if tick.number != clock.tick or clock.game.is_over():
                return Difference(clock.tick, None, WORLD, f"the log has tick {tick.number} here")
            if tick.number == end_record.get("ticks") and not is_complete:
                return None  # the run was interrupted during this tick
            if difference := self._simulate_tick(tick):
                return difference
            after_tick()
        if not end_record:
            return None
        if end_record.get("ticks") != clock.tick or (is_complete and not clock.game.is_over()):
            return Difference(clock.tick, None, WORLD, "the log lacks this tick")
        pairs = zip_longest(
            clock.game.get_fingerprints().tolist(), end_record.get("fingerprints", ())
        )
        for lane, (simulated, logged) in enumerate(pairs):
            if simulated != logged:
                return Difference(clock.tick - 1, lane, WORLD, "the final fingerprint differs")
        return None

    def _simulate_tick(self, tick: Tick) -> Difference | None:
        self._tick = tick
        logged_replies = _read_logged_replies(tick) if self._needs_log else {}
        try:
            self.clock.play_tick(lambda round_: self._collect_replies(round_, logged_replies))
        except SeatFault as fault:
            simulated = flatten_journal(self.clock.router.journal)
            logged_prefix = flatten_journal(tick.decode_journal())[: len(simulated)]
            difference = compare_journals(tick.number, simulated, logged_prefix)
            return difference or Difference(tick.number, fault.lane, fault.seat, fault.reason)
        journal = self.clock.router.journal
        if msgpack.packb((tick.number, journal)) == tick.packed:
            return None
        simulated = flatten_journal(journal)
        difference = compare_journals(
            tick.number, simulated, flatten_journal(tick.decode_journal())
        )
        return difference or Difference(
            tick.number, None, WORLD, "the same messages are laid out differently in the log"
        )

    def _read_world_messages(self, is_evaluation: bool) -> list[Message]:
        return [
            item
            for event, round_number, items in self._tick.decode_journal()
            if event in (SENT, NOTE) and (round_number >= FIRST_EVALUATION_ROUND) == is_evaluation
            for item in items
            if item.sender == WORLD
        ]

    def _collect_replies(
        self, round_: Round, logged_replies: dict[tuple[int, str], Any]
    ) -> Replies:
        """Return every seat's reply in `round_`, from its session or from `logged_replies`."""
        tick, round_number, cue, messages_by_seat, _ = round_
        replies: dict[str, Frame | str] = {}
        if cue == OVERDUE:
            arrived = {
                seat: logged_reply
                for (reply_round, seat), logged_reply in logged_replies.items()
                if reply_round == round_number
            }
            return {
                seat: self._overdue_replies.pop(
                    seat, Frame(0, tick, round_number, cue, logged_reply)
                )
                for seat, logged_reply in arrived.items()
            }
        for seat, messages in messages_by_seat.items():
            session = self.sessions.get(seat)
            logged_reply = logged_replies.get((round_number, seat), ())
            # A seat that missed the deadline still received its frame.
            if session and logged_reply != SKIPPED:
                replies[seat] = session.answer(Frame(0, tick, round_number, cue, messages))
                if logged_reply == MISSED:
                    self._overdue_replies[seat] = replies[seat]
            if isinstance(logged_reply, str):
                replies[seat] = logged_reply
            elif not session:
                replies[seat] = Frame(0, tick, round_number, cue, logged_reply)
        return replies


def _read_logged_replies(tick: Tick) -> dict[tuple[int, str], Any]:
    """Return {(round, seat): the messages that it sent, or else SKIPPED or MISSED}."""
    replies: dict[tuple[int, str], Any] = {}
    for event, round_number, items in tick.decode_journal():
        if isinstance(items[0], str):
            replies[round_number, items[0]] = SKIPPED if event == SKIPPED else MISSED
        elif event == SENT:
            replies[round_number, items[0].sender] = items
    return replies

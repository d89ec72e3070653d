"""The clock: runs each tick as a sequence of lock-step rounds. It does no I/O.

In a round the world sends one frame to each of some seats, and receives one reply from each. The
replies are processed in seat order once all have arrived, so no result depends on arrival order.
Each side, evaders and then pursuers, has a phase of these rounds, named by their frames' cue:

    observe   each seat's observations, after any messages that are due
    answer    urgent messages, such as questions to a teacher; skipped if there are none
    talk      evaders only, `clock.talk_rounds` times: the messages of the previous round
    decide    the remaining messages; every seat that has not yet acted must act now

Messages in a reply to `answer` or `talk` are delivered in the next round, urgent messages in the
next `answer` round, and all others with the next tick's `observe`. Under a paced clock, a tick
begins with the round `overdue`, which sends nothing and collects the replies that arrived late.

Lanes under evaluation then have one `evaluate` round per side, with no messages between agents.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from broker.errors import SeatFault
from broker.jit.disk_cache import lock_compilation
from broker.message import KEY, RESUMED, SETUP_TICK, WORLD, Frame, Message
from broker.protocol.kinds import DECLARE
from broker.protocol.row_keys import count_rows, has_valid_keys
from broker.routing.ledger import EVALUATION, LATE, SENT
from broker.routing.link import Link
from broker.routing.router import Router
from broker.version import FORMAT
from world.config.plan import Plan
from world.config.scenario import parse_seeds
from world.game import Game
from world.games import EVADERS, PURSUERS, get_game_class, parse_seat_name
from world.protocol.measures import Measures
from world.protocol.stale_advice import StaleAdviceNotifier
from world.simulation.evaluation import Evaluation
from world.simulation.message_validator import MessageValidator

# Journal events in addition to the ledger's delivery statuses. Under a paced clock, the last two
# list seats.
NOTE = "note"  # log-only messages from `Game.build_notes`, such as a new episode's mine positions
MISSED = "missed"  # were sent a frame, and did not reply before the deadline
SKIPPED = "skipped"  # were still processing an earlier frame, and were not sent this one

OVERDUE = "overdue"  # the cue of the round that collects late replies

# Round numbers are in the protocol and in stored logs, and the link's random draws depend on them,
# so they cannot change. Each part of a tick has a block of 16, whichever rounds are skipped. A
# phase needs at most 11: observe, answer, up to 8 talk rounds, and decide.
SESSION_ROUND = -1  # welcome, snapshot, finish and the like, which are in no tick
_EVADERS_FIRST_ROUND = 0
OVERDUE_ROUND = 15  # runs first in its tick, under a number that the evaders' phase never reaches
_PURSUERS_FIRST_ROUND = 16
_CLOSING_ROUND = 32  # records the messages that a finished lane will never receive
FIRST_EVALUATION_ROUND = 48  # the evaders' `evaluate` round; the pursuers' is the next
_RESUMED_ROUND = FIRST_EVALUATION_ROUND + 2  # records the `resumed` messages
_SETUP_ROUND_COUNT = 8  # `start` and 7 `setup` rounds, which bounds the exchange before tick 0


class Round(NamedTuple):
    tick: int
    number: int
    cue: str
    messages_by_seat: Mapping[str, Sequence[Message]]  # each of these seats is sent a frame
    bodies: Mapping[str, Any] = {}


# By seat, its reply. Under a paced clock the value may be MISSED or SKIPPED instead.
type Replies = Mapping[str, Frame | str]
type Rounds = Generator[Round, Replies]


class Clock:
    def __init__(self, plan: Plan, format: int = FORMAT) -> None:
        """`format` is that in which the run began. Before 3, messages outlived a finished lane."""
        self.plan = plan
        self.format = format
        self.tick = SETUP_TICK
        self._lane_count = len(plan.lanes)
        self._seat_indices = {seat: index for index, seat in enumerate(plan.seats)}
        self._pending_seats: set[str] = set()  # have yet to act in this phase
        self._late_seats: set[str] = set()  # missed or skipped a round of this phase
        self._missed_rounds: dict[str, Round] = {}  # by seat, its last missed round
        self._observations: Mapping[str, Sequence[Message]] = {}  # of this phase
        self.missed_moves = np.zeros((len(plan.seats), self._lane_count), np.int64)
        self.lane_masks = {seat: _mask_lanes_with_seat(plan, seat) for seat in plan.seats}
        self._is_closed = np.zeros(self._lane_count, bool)
        self._stale_notifier = StaleAdviceNotifier(self._lane_count)
        link_settings = [(seed, scenario.link.model_dump()) for scenario, seed in plan.lanes]
        game_type = get_game_class(plan.game, plan.counts_steps)
        with lock_compilation(game_type.__module__, __name__):
            self.game: Game = game_type(plan)
            self.measures = Measures(plan.seats, self._lane_count)
            has_evaluation = any(scenario.evaluation.interval for scenario, _ in plan.lanes)
            self._evaluation = (
                Evaluation(plan, self.game, self.measures, format >= 3) if has_evaluation else None
            )
            non_playing_seats = set(plan.seats).difference(*plan.sides)
            self.kinds = {kind.name: kind for kind in self.game.kinds}
            self.router = Router(
                Link(link_settings, plan.seats), self.kinds, self.game.episodes, non_playing_seats
            )
            # Compile these kernels before the first tick.
            has_valid_keys(b"", KEY.itemsize, 0, 0)
            count_rows(b"", KEY.itemsize, np.zeros(0, np.int64))
        self._active_game = self.game  # the evaluation's game during `evaluate` rounds
        self._validator = MessageValidator(plan, self.kinds, self.game.boards, self._stale_notifier)
        self._check_message = self._validator.check_message  # bound once, for the hot path

    def step(self) -> Rounds:
        """Yield the rounds of one tick, the first of which is the setup tick.

        Afterwards `router.journal` holds the tick's record.
        """
        self.router.open_tick(self.tick)
        if self.tick == SETUP_TICK:
            yield from self._run_setup()
        else:
            if self._missed_rounds:
                yield from self._receive_overdue_replies()
            yield from self._run_phase(EVADERS, _EVADERS_FIRST_ROUND, self.plan.clock.talk_rounds)
            yield from self._run_phase(PURSUERS, _PURSUERS_FIRST_ROUND, 0)
            if self._evaluation:
                yield from self._run_evaluation(self._evaluation)
            if self.game.is_over():
                self.router.close(_CLOSING_ROUND)
            elif self.format >= 3:
                self._close_finished_lanes()
        self.tick += 1

    def _close_finished_lanes(self) -> None:
        is_idle = self.game.idle()
        if is_idle.tobytes() != self._is_closed.tobytes():
            for lane in np.flatnonzero(is_idle & ~self.game.paused & ~self._is_closed).tolist():
                self.router.close_lane(lane, self.tick, _CLOSING_ROUND)
                self._is_closed[lane] = True

    def play_tick(self, exchange: Callable[[Round], Replies]) -> None:
        """Run `step` synchronously, calling `exchange` for the replies to each round."""
        rounds, replies = self.step(), None
        while True:
            try:
                round_ = rounds.send(replies)  # type: ignore[arg-type]
            except StopIteration:
                return
            replies = exchange(round_)

    def _run_setup(self) -> Rounds:
        router, seats = self.router, self.plan.seats
        yield from self._run_round(0, "start", {seat: [] for seat in seats})
        for round_number in range(1, _SETUP_ROUND_COUNT):
            messages_by_seat = {
                seat: router.urgent.pop(seat, []) + router.waiting.pop(seat, []) for seat in seats
            }
            nonempty = {seat: messages for seat, messages in messages_by_seat.items() if messages}
            yield from self._run_round(round_number, "setup", nonempty)

    def _receive_overdue_replies(self) -> Rounds:
        """Forward the messages to other seats in late replies, and discard their acts."""
        router = self.router
        replies = yield Round(self.tick, OVERDUE_ROUND, OVERDUE, {})
        late_seats = self._missed_rounds.keys() & replies.keys()
        for seat in sorted(late_seats, key=self._seat_indices.__getitem__):
            missed_round, reply = self._missed_rounds.pop(seat), replies[seat]
            assert isinstance(reply, Frame)
            peer_messages = [message for message in reply.messages if message.receiver != WORLD]
            for message in peer_messages:
                self._check_message(seat, message, self.tick)
            router.record_messages(SENT, OVERDUE_ROUND, peer_messages)
            self.measures.record_reply(seat, reply.body)
            for message in peer_messages:
                if missed_round.cue == "evaluate":
                    router.record_messages(LATE, OVERDUE_ROUND, [message])
                else:
                    router.forward_message(
                        message, self.tick, OVERDUE_ROUND, this_tick=True, overdue=True
                    )
            self._notify_stale_advice(
                OVERDUE_ROUND, missed_round.messages_by_seat[seat], self.tick - missed_round.tick
            )

    def _notify_stale_advice(
        self, round_number: int, requests: Sequence[Message], age: int
    ) -> None:
        """Notify subscribed students of the router's expired replies to `requests`.

        `age` is the number of ticks since `requests` were delivered.
        """
        router, kinds = self.router, self.kinds
        urgent = (m for m in requests if m.kind in kinds and kinds[m.kind].urgent)
        questions = [message for message in urgent if not kinds[message.kind].spared]
        for delay, message in router.expired:
            for notification in self._stale_notifier.build_notifications(
                message, questions, age + delay
            ):
                router.record_messages(SENT, round_number, [notification])
                router.deliver_after(notification, self.tick, delay)
        router.expired.clear()

    def _run_phase(self, side: int, first_round: int, talk_rounds: int) -> Rounds:
        """Run the rounds in which `side` observes and acts, and then move it."""
        router, waiting, seats = self.router, self.router.waiting, self.plan.sides[side]
        messages_by_seat, self._pending_seats = self.game.observe(side, self.tick)
        self._observations = messages_by_seat
        self._late_seats.clear()
        if side == EVADERS and (notes := self.game.build_notes()):
            router.journal.append((NOTE, first_round, notes))
        router.record_messages(
            SENT,
            first_round,
            [message for messages in messages_by_seat.values() for message in messages],
        )
        if waiting:
            for seat in filter(waiting.__contains__, seats):
                messages_by_seat[seat] = waiting.pop(seat) + messages_by_seat.get(seat, [])
        yield from self._run_round(first_round, "observe", messages_by_seat)

        if router.urgent:
            messages_by_seat = dict(router.urgent)
            router.urgent.clear()
            yield from self._run_round(first_round + 1, "answer", messages_by_seat)
        for round_number, cue in enumerate(["talk"] * talk_rounds + ["decide"], first_round + 2):
            if self._pending_seats or waiting:
                due_seats = [
                    seat for seat in seats if seat in self._pending_seats or seat in waiting
                ]
                yield from self._run_round(
                    round_number, cue, {seat: waiting.pop(seat, []) for seat in due_seats}
                )
        if self._pending_seats:
            raise SeatFault(min(self._pending_seats), "did not act when told to decide")
        self.game.move(side)

    def _run_evaluation(self, evaluation: Evaluation) -> Rounds:
        """Play one tick of the evaluation episodes of each paused lane."""
        router = self.router
        for lane in evaluation.pause_due_lanes(self.tick):
            router.pause_lane(lane, self.tick)
        if not evaluation.is_running:
            return
        self._active_game = evaluation.game
        for side in (EVADERS, PURSUERS):
            messages_by_seat, self._pending_seats = evaluation.game.observe(side, self.tick)
            self._observations = messages_by_seat
            self._late_seats.clear()
            round_number = FIRST_EVALUATION_ROUND + side
            self._record_sent(
                round_number,
                [message for messages in messages_by_seat.values() for message in messages],
            )
            yield from self._run_round(round_number, "evaluate", messages_by_seat)
            if self._pending_seats:
                raise SeatFault(min(self._pending_seats), "did not act when told to evaluate")
            evaluation.game.move(side)
        self._active_game = self.game
        if lanes := evaluation.end_finished_lanes(self.tick):
            self._resume_lanes(lanes)

    def _resume_lanes(self, lanes: list[int]) -> None:
        """Resume the training of `lanes`, and send their seats a `resumed` message."""
        router, rows = self.router, np.zeros(len(lanes), RESUMED)
        for lane in lanes:
            router.resume_lane(lane, self.tick)
        rows["lane"], rows["paused"] = lanes, router.link.paused[lanes]
        if self.game.is_over():
            return
        messages, is_playing = [], ~self.game.idle()[lanes]
        for seat in self.plan.seats:
            seat_rows = (
                rows[is_playing & self.lane_masks[seat][lanes]] if self.format >= 3 else rows
            )
            if len(seat_rows):
                messages.append(Message.of("resumed", WORLD, seat, seat_rows))
        self._record_sent(_RESUMED_ROUND, messages)
        for message in messages:
            router.deliver_message(message, at_front=True)

    def _record_sent(self, round_number: int, messages: Sequence[Message]) -> None:
        self.router.record_messages(SENT, round_number, messages)
        if round_number >= FIRST_EVALUATION_ROUND:
            self.router.ledger.count_messages(EVALUATION, messages)

    def _run_round(
        self, round_number: int, cue: str, messages_by_seat: dict[str, list[Message]]
    ) -> Rounds:
        """Yield one round, and then validate, record and route the messages of its replies."""
        for seat in (
            sorted(self._late_seats.intersection(messages_by_seat)) if self._late_seats else ()
        ):
            self.router.record_messages(LATE, round_number, messages_by_seat.pop(seat))
        if not messages_by_seat:
            return
        round_ = Round(self.tick, round_number, cue, messages_by_seat)
        replies = yield round_
        delivers_this_tick = cue not in ("observe", "decide")
        for seat in sorted(messages_by_seat, key=self._seat_indices.__getitem__):
            reply = replies[seat]
            if isinstance(reply, str):
                self._handle_missing_reply(seat, reply, round_)
                continue
            for message in reply.messages:
                self._check_message(seat, message, self.tick)
            self._record_sent(round_number, reply.messages)
            if reply.body is not None:
                self.measures.record_reply(seat, reply.body)
            for message in reply.messages:
                if message.receiver != WORLD and cue == "evaluate":
                    self.router.record_messages(LATE, round_number, [message])
                elif message.receiver != WORLD:
                    self.router.forward_message(
                        message, self.tick, round_number, delivers_this_tick
                    )
                elif message.kind == DECLARE:
                    self._validator.declare_kind(message)
                else:
                    self._apply_act(seat, message)
            if self.router.expired:
                self._notify_stale_advice(round_number, messages_by_seat[seat], 0)

    def _apply_act(self, seat: str, act: Message | None) -> None:
        if seat not in self._pending_seats:
            raise SeatFault(seat, "acted out of turn")
        self._pending_seats.remove(seat)
        self._active_game.take(seat, act)

    def _handle_missing_reply(self, seat: str, event: str, round_: Round) -> None:
        """Record that `seat` was MISSED or SKIPPED, and apply its default act if one is due."""
        self.router.journal.append((event, round_.number, [seat]))
        if event == SKIPPED:
            self.router.record_messages(LATE, round_.number, round_.messages_by_seat[seat])
        else:
            self._missed_rounds[seat] = round_
        self._late_seats.add(seat)
        if seat in self._pending_seats:
            observe = next(m for m in self._observations[seat] if m.kind == "observe")
            lanes = self._active_game.find_due_lanes(seat, observe)
            np.add.at(self.missed_moves[self._seat_indices[seat]], lanes, 1)
            self._apply_act(seat, None)

    def snapshot(self) -> dict[str, Any]:
        """Return the state, which is consistent only between two ticks."""
        return {
            "tick": self.tick,
            "format": self.format,
            "missed_moves": self.missed_moves.tobytes(),
            "game": self.game.snapshot(),
            "router": self.router.snapshot(),
            "evaluation": self._evaluation and self._evaluation.snapshot(),
            "measures": self.measures.names,
            "declarations": self._validator.declarations,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.tick, self.format = state["tick"], state["format"]
        if state["missed_moves"]:
            self.missed_moves.flat = np.frombuffer(state["missed_moves"], np.int64)
        self.game.restore(state["game"])
        self.router.restore(state["router"])
        self.measures.names = list(state["measures"])
        if self._evaluation:
            self._evaluation.restore(state["evaluation"], self.format >= 3)
        for message in state["declarations"]:
            self._validator.declare_kind(Message._make(message))


def _mask_lanes_with_seat(plan: Plan, seat: str) -> np.ndarray:
    """Return, by lane, whether its scenario has `seat`. A run's scenarios may differ in that."""
    role, index = parse_seat_name(seat)
    assert index is not None
    lane_counts = [len(parse_seeds(scenario.seeds)) for scenario in plan.scenarios]
    has_seat = [index < scenario.roles()[role] for scenario in plan.scenarios]
    return np.repeat(has_seat, lane_counts)

"""The Game that the clock plays for an external environment."""

from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np

from broker.errors import IllegalAction
from broker.jit.counter_rng import derive_stream_key
from broker.message import ACT, WORLD, Message, create_empty_rows
from world.config.plan import Plan
from world.external import board
from world.external.env_backend import EnvBackend, check_seats_unchanged
from world.external.log_backend import LogBackend
from world.external.rows import EVENTS, INACTIVE, MOVING, OUTCOMES
from world.external.stall_monitor import StallMonitor
from world.external.transition_table_backend import TransitionTableBackend
from world.game import Game
from world.games import EVADERS
from world.protocol.observation_codec import format_observation

_MAX_OBSERVATION_CHARACTERS = 24  # in a live view


def _create_backend(
    plan: Plan, state: board.Board
) -> EnvBackend | LogBackend | TransitionTableBackend:
    if plan.get_logged_messages:
        return LogBackend(plan, state)
    if plan.lanes[0].scenario.world.compiled:
        return TransitionTableBackend(plan, state)
    return EnvBackend(plan, state)


class ExternalGame(Game):
    result_type = board.RESULT

    def __init__(self, plan: Plan) -> None:
        self._plan, scenario = plan, plan.lanes[0].scenario
        self._seats, self._has_success = scenario.environment_info.seats, scenario.has_success()
        self._board = board.create_board(plan.lanes)
        self._buffers = buffers = board.create_output_buffers(
            self._board, scenario.get_observe_dtype()
        )
        self._backend = _create_backend(plan, self._board)
        self._reset_count = self._step_count = 0
        super().__init__(self._board.lanes)
        self.episodes = self._board.episodes
        self.result_names = {"seat": plan.sides[EVADERS], "outcome": OUTCOMES}
        self._seat_indices = np.array([*map(plan.sides[EVADERS].index, self._seats)])
        self._phases = self._board.lanes["phase"]
        self._stall_monitor: StallMonitor | None = None
        self._evaluation_game: ExternalGame | None = None
        if plan.trials:
            self._phases[:] = board.FINISHED
            plan.training_game._evaluation_game = self
        else:
            plan.training_game = self

        all_paused = ~self.paused  # load the kernels before the clock runs
        board.process_outcomes(self._board, buffers, all_paused, 0, False)
        board.write_observations(self._board, buffers, all_paused)
        board.store_actions(self._board, 0, buffers.rows[0, :0], create_empty_rows(ACT))

    def monitor_calls(self, is_stopping: Callable[[], bool]) -> None:
        self._stall_monitor = StallMonitor(self._plan.lanes[0].scenario.world.env, is_stopping)

    def prepare(self) -> None:
        for scenario in self._plan.scenarios:
            check_seats_unchanged(scenario, self._plan.code)  # type: ignore[arg-type]
        if isinstance(self._backend, EnvBackend):
            self._backend.prepare()

    def close(self) -> None:
        if self._evaluation_game:
            self._evaluation_game.close()
        if isinstance(self._backend, EnvBackend):
            self._backend.close()
        if self._stall_monitor:
            self._stall_monitor.close()
            self._stall_monitor = None

    def observe(self, side: int, tick: int) -> tuple[dict[str, list[Message]], set[str]]:
        if side != EVADERS:
            return {}, set()
        state, buffers = self._board, self._buffers
        if self._plan.get_logged_messages:
            self._backend.reset(np.flatnonzero(~self.paused))
        result_count, self._reset_count = board.process_outcomes(
            state, buffers, self.paused, tick, self._has_success
        )
        if result_count:
            self._results += buffers.results[:result_count].tobytes()
        if self._reset_count:
            self._backend.reset(buffers.lanes_to_reset[: self._reset_count])
        self._step_count = board.write_observations(state, buffers, self.paused)
        messages_by_seat = {
            seat: [Message.of("observe", WORLD, seat, rows[:count])]
            for seat, rows, count in zip(
                self._seats, buffers.rows, buffers.row_counts.tolist(), strict=True
            )
            if count
        }
        pending_counts = zip(self._seats, buffers.pending_action_counts.tolist(), strict=True)
        return messages_by_seat, {seat for seat, count in pending_counts if count}

    def take(self, seat: str, act: Message | None) -> None:
        seat_index = self._seats.index(seat)
        observe_rows = self._buffers.rows[seat_index, : self._buffers.row_counts[seat_index]]
        if act is None:
            pending_rows = observe_rows[observe_rows["event"] <= MOVING]
            first_legal_actions = pending_rows["legal"].argmax(axis=1)
            self._board.actions[pending_rows["lane"], seat_index] = first_legal_actions
            return
        invalid_lane = board.store_actions(self._board, seat_index, observe_rows, act.rows(ACT))
        if invalid_lane >= 0:
            raise IllegalAction(seat, invalid_lane)

    def find_due_lanes(self, seat: str, observe: Message) -> np.ndarray:
        return observe.get_row_lanes()[observe.rows(self._buffers.rows.dtype)["event"] <= MOVING]

    def move(self, side: int) -> None:
        if side == EVADERS and self._step_count:
            self._backend.step(self._buffers.lanes_to_step[: self._step_count])

    def build_notes(self) -> list[Message]:
        beginnings = self._buffers.beginnings[: self._reset_count]
        return [Message.of("beginning", WORLD, WORLD, beginnings)] if self._reset_count else []

    def drain_results(self) -> np.ndarray:
        """Return the new result rows, with seats indexed by role and not in environment order."""
        rows = super().drain_results()
        rows["seat"] = self._seat_indices[rows["seat"]]
        return rows

    def finished(self) -> bool:
        return bool(self.idle().all())

    def progress(self) -> float:
        completed_counts = np.maximum(self.episodes + self.idle(), 0)
        return float((completed_counts / self._board.stages["episodes"].sum(axis=1)).mean())

    def describe_board(self, lane: int) -> dict[str, Any]:
        state, environment_info, lines = (
            self._board,
            self._plan.lanes[lane].scenario.environment_info,
            [],
        )
        for seat, outcome, score in zip(
            self._seats, state.outcomes[lane], state.scores[lane], strict=True
        ):
            status = "is not playing" if outcome["event"] == INACTIVE else EVENTS[outcome["event"]]
            if outcome["event"] <= MOVING:
                space = environment_info.get_seat_team(seat).observation
                senses = outcome["senses"].tobytes()
                status = f"sees {format_observation(space, senses, _MAX_OBSERVATION_CHARACTERS)}"
            lines.append(f"{seat}: return {score['earned']:.4g}, {status}")
        position = {name: int(state.lanes[name][lane]) for name in ("stage", "episode")}
        return position | {"lines": lines}

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = self._board._asdict()
        del arrays["success_rewards"]
        return arrays

    def snapshot(self) -> bytes:
        return msgpack.packb([super().snapshot(), self._backend.snapshot()])

    def restore(self, state: bytes) -> None:
        arrays, backend_state = msgpack.unpackb(state)
        super().restore(arrays)
        self._backend.restore(backend_state)

    def completed(self) -> np.ndarray:
        lanes: Any = self._lanes
        return lanes["episode"] * (lanes["stage"] + 1 == lanes["stages"])

    def begin_trial(self, lane: int, number: int) -> None:
        (scenario, seed), lane_state = self._plan.lanes[lane], self._lanes[lane]
        lane_state["key"] = derive_stream_key(seed, "world", number)
        lane_state["stage"] = lane_state["stages"] - 1
        lane_state["episode"], lane_state["phase"] = 0, board.NEEDS_RESET
        self._board.stages["episodes"][lane, lane_state["stage"]] = scenario.evaluation.episodes
        if isinstance(self._backend, EnvBackend):
            self._backend.copy_env(lane, self._plan.training_game._backend)

    def idle(self) -> np.ndarray:
        return self._phases == board.FINISHED

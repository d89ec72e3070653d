"""The Game implementation of attack avoidance, which wraps the board kernels in messages."""

from typing import Any

import numpy as np

from broker.errors import IllegalAction
from broker.jit.counter_rng import derive_stream_key
from broker.message import ACT, WORLD, Message, create_empty_rows
from world.attack import board
from world.attack.rows import ATTACKER_STAY, CELLS, KINDS, STAY
from world.config.plan import Plan
from world.game import Game
from world.games import EVADERS


class AttackAvoidance(Game):
    kinds = KINDS
    result_type = board.RESULT

    def __init__(self, plan: Plan) -> None:
        (self._learner,), self._attackers = plan.sides
        self._boards = boards = board.create_boards(plan.lanes, plan.trials)
        self._buffers = buffers = board.allocate_buffers(boards)
        self._observations: dict[str, np.ndarray] = {}
        super().__init__(boards.lanes)
        self._stage_indices, self._stage_counts = boards.lanes["stage"], boards.lanes["stages"]
        self.boards = int(boards.lanes["boards"].max())
        self.episodes, self.paused = boards.episodes, boards.paused
        self._keys = boards.lanes["key"].copy()

        # Load the kernels before the clock starts, by calling them with no lanes.
        empty_boards = boards._replace(lanes=boards.lanes[:0])
        board.observe_learner(empty_boards, buffers, 0)
        board.set_learner_actions(empty_boards, buffers.rows[:0], create_empty_rows(ACT))
        board.move_learner(empty_boards, buffers)
        board.apply_attacker_actions(
            empty_boards, 0, buffers.attacker_rows[0, :0], create_empty_rows(ACT)
        )
        board.resolve_steps(empty_boards)

    def observe(self, side: int, tick: int) -> tuple[dict[str, list[Message]], set[str]]:
        buffers = self._buffers
        if side == EVADERS:
            board.observe_learner(self._boards, buffers, tick)
            self._results += buffers.results[: buffers.counts[board.RESULTS]].tobytes()
            learner_rows = buffers.rows[: buffers.counts[board.ROWS]]
            self._observations = {self._learner: learner_rows} if len(learner_rows) else {}
        else:
            self._observations = {
                self._attackers[index]: buffers.attacker_rows[index, :count]
                for index, count in enumerate(buffers.attacker_counts.tolist())
                if count
            }
        messages_by_seat = {
            seat: [Message.of("observe", WORLD, seat, rows)]
            for seat, rows in self._observations.items()
        }
        return messages_by_seat, set(messages_by_seat)

    def take(self, seat: str, act: Message | None) -> None:
        observations, is_learner = self._observations[seat], seat == self._learner
        if act is None:
            default_acts = np.zeros(len(observations), ACT)
            default_acts["lane"] = observations["lane"]
            default_acts["board"] = observations["board"]
            default_acts["action"] = STAY if is_learner else ATTACKER_STAY
            act = Message.of("act", seat, WORLD, default_acts)
        if is_learner:
            lane = board.set_learner_actions(self._boards, observations, act.rows(ACT))
        else:
            index = self._attackers.index(seat)
            lane = board.apply_attacker_actions(self._boards, index, observations, act.rows(ACT))
        if lane >= 0:
            raise IllegalAction(seat, lane)

    def move(self, side: int) -> None:
        if side == EVADERS:
            board.move_learner(self._boards, self._buffers)
        else:
            board.resolve_steps(self._boards)

    def build_notes(self) -> list[Message]:
        buffers, counts = self._buffers, self._buffers.counts
        rows_by_kind = {
            "batch": buffers.batches[: counts[board.BATCHES]],
            "ending": buffers.endings[: counts[board.ENDINGS]],
        }
        return [
            Message.of(kind, WORLD, WORLD, rows) for kind, rows in rows_by_kind.items() if len(rows)
        ]

    def finished(self) -> bool:
        return self._stage_indices.tobytes() == self._stage_counts.tobytes()

    def idle(self) -> np.ndarray:
        return self._stage_indices == self._stage_counts

    def completed(self) -> np.ndarray:
        lanes = self._boards.lanes
        # The batch count is reset only at a stage's first step.
        is_in_last_stage = (self._stage_indices == self._stage_counts - 1) & (lanes["step"] > 0)
        return lanes["batch"] * (self.idle() | is_in_last_stage)

    def begin_trial(self, lane: int, number: int) -> None:
        state = self._boards.lanes[lane]
        state["key"] = derive_stream_key(int(self._keys[lane]), number)
        state["stage"] = state["stages"] - 1

    def progress(self) -> float:
        lanes, fixed_batches = self._boards.lanes, self._boards.stages["batches"].sum(axis=1)
        planned_batches = np.where(lanes["budget"], lanes["budget"], fixed_batches)
        return float((lanes["batches_done"] / planned_batches).mean())

    def describe_board(self, lane: int) -> dict[str, Any]:
        state = self._boards.lanes[lane]
        row = self._boards.rows[state["first"]]
        return {
            "game": "attack",
            "stage": int(row["stage"]),
            "episode": int(state["batch"]),
            "size": CELLS,
            "learner": row[["x", "y"]].tolist(),
            "attackers": row["attackers"][: state["attackers"]].tolist(),
        }

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = self._boards._asdict()
        del arrays["step_limits"]
        return arrays
